apiVersion: v1
kind: ServiceAccount
metadata: {name: tailrace-server, namespace: tailrace}
---
# It has no role. Bind a cloud identity to it for the workers' storage.
apiVersion: v1
kind: ServiceAccount
metadata: {name: tailrace-worker, namespace: tailrace}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tailrace-server, namespace: tailrace}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tailrace-server, namespace: tailrace}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tailrace-server}
subjects:
  - {kind: ServiceAccount, name: tailrace-server, namespace: tailrace}
