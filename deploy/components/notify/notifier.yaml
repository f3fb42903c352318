# Generated from deploy/chart by make generate. Do not edit.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: epitaph-notifier
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
    app.kubernetes.io/component: notifier
spec:
  # Two at once would send everything twice. A new one goes on where the last one stopped.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: epitaph, app.kubernetes.io/component: notifier}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: epitaph
        app.kubernetes.io/component: notifier
      annotations:
        epitaph.dev/service: epitaph-aggregator
    spec:
      serviceAccountName: epitaph-notifier
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: notifier
          image: "localhost/epitaph:dev"
          imagePullPolicy: IfNotPresent
          command: [/epitaph-notifier]
          args:
            - --namespace=$(NAMESPACE)
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
            - name: EPITAPH_SERVICE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['epitaph.dev/service']"}}
            - name: EPITAPH_MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
          ports:
            - {name: health, containerPort: 9475}
          resources:
            limits:
              ephemeral-storage: 128Mi
              memory: 128Mi
            requests:
              cpu: 10m
              ephemeral-storage: 16Mi
              memory: 32Mi
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: receivers, mountPath: /etc/epitaph/receivers, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/epitaph.dev, readOnly: true}
      volumes:
        - name: receivers
          secret: {secretName: "epitaph-receivers"}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: epitaph.dev, expirationSeconds: 3600, path: token}
