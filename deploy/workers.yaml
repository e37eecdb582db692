# The server reads this template when it starts.
apiVersion: v1
kind: ConfigMap
metadata: {name: tailrace-workers, namespace: tailrace}
data:
  pod.yaml: |
    apiVersion: v1
    kind: Pod
    metadata:
      labels: {app.kubernetes.io/name: tailrace, app.kubernetes.io/component: worker}
    spec:
      serviceAccountName: tailrace-worker
      subdomain: tailrace
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          envFrom:
            - secretRef: {name: tailrace-env}
          env:
            - {name: TAILRACE_TLS_CERT, value: /etc/tailrace/tls/tls.crt}
            - {name: TAILRACE_TLS_KEY, value: /etc/tailrace/tls/tls.key}
            - {name: TAILRACE_TLS_CA, value: /etc/tailrace/tls/ca.crt}
            - {name: TMPDIR, value: /tmp}
          resources:  # Of one slot.
            requests: {cpu: 1, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/tailrace/tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: tls, secret: {secretName: tailrace-tls}}
        - {name: scratch, emptyDir: {}}
