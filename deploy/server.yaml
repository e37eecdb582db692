# Names each server and worker POD.tailrace.tailrace.svc, which one wildcard certificate covers.
apiVersion: v1
kind: Service
metadata: {name: tailrace, namespace: tailrace}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: tailrace}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: tailrace, namespace: tailrace}
spec:
  replicas: 1  # More need TAILRACE_DATABASE.
  serviceName: tailrace
  selector:
    matchLabels: {app.kubernetes.io/name: tailrace, app.kubernetes.io/component: server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tailrace, app.kubernetes.io/component: server}
    spec:
      serviceAccountName: tailrace-server
      enableServiceLinks: false  # They would set TAILRACE_PORT.
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: &image tailrace:0.2.0
          args: [serve, --scheduler, kubernetes, --host, 0.0.0.0]
          envFrom:
            - secretRef: {name: tailrace-env}
          env:
            - {name: TAILRACE_IMAGE, value: *image}
            - {name: TAILRACE_POD_TEMPLATE, value: /etc/tailrace/workers/pod.yaml}
            - {name: TAILRACE_STATE_DIR, value: /var/lib/tailrace}
            - name: TAILRACE_TOKEN
              valueFrom: {secretKeyRef: {name: tailrace-token, key: token}}
            - name: TAILRACE_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: TAILRACE_CONTROLLER_ID
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: TAILRACE_ADVERTISE
              value: $(TAILRACE_CONTROLLER_ID).tailrace.$(TAILRACE_NAMESPACE).svc
            - {name: TAILRACE_URL, value: "https://$(TAILRACE_ADVERTISE):5115"}
            - {name: TAILRACE_TLS_CERT, value: /etc/tailrace/tls/tls.crt}
            - {name: TAILRACE_TLS_KEY, value: /etc/tailrace/tls/tls.key}
            - {name: TAILRACE_TLS_CA, value: /etc/tailrace/tls/ca.crt}
          ports:
            - {name: api, containerPort: 5115}
            - {name: workers, containerPort: 5116}
          readinessProbe:
            httpGet: {path: /healthz, port: api, scheme: HTTPS}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/tailrace}
            - {name: workers, mountPath: /etc/tailrace/workers, readOnly: true}
            - {name: tls, mountPath: /etc/tailrace/tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: workers, configMap: {name: tailrace-workers}}
        - {name: tls, secret: {secretName: tailrace-tls}}
        - {name: scratch, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
