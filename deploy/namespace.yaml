# Whoever can create pods in a namespace can read its Secrets, so Tailrace gets one of its own.
apiVersion: v1
kind: Namespace
metadata:
  name: tailrace
  labels:
    pod-security.kubernetes.io/enforce: restricted
