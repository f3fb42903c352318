# Generated from deploy/chart by make generate. Do not edit.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: epitaph-agent
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: epitaph
      app.kubernetes.io/component: agent
  minReadySeconds: 10
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: epitaph
        app.kubernetes.io/component: agent
      annotations:
        epitaph.dev/service: epitaph-aggregator
    spec:
      serviceAccountName: epitaph-agent
      priorityClassName: "system-node-critical"
      # netconsole is set up in the node's network, and the agent must work where the pod network does not.
      hostNetwork: true
      # On newer kernels, each PID namespace has its own pid_max. The agent needs the node's, which the kubelet uses for eviction.
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "localhost/epitaph:dev"
          imagePullPolicy: IfNotPresent
          command: [/epitaph-agent]
          args:
            - --namespace=$(NAMESPACE)
            - --node-name=$(NODE_NAME)
            - --kubelet-ip=$(NODE_IP)
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
            - name: NODE_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.hostIP}}
            - name: EPITAPH_MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
            - name: EPITAPH_SERVICE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['epitaph.dev/service']"}}
            # A lower value saves little memory, and collections are already the largest part of the idle CPU.
            - {name: GOGC, value: "85"}
            # Huge pages would double a heap this small.
            - {name: GODEBUG, value: disablethp=1}
            - {name: GOMAXPROCS, value: "2"}
          ports:
            - {name: health, containerPort: 9472, hostPort: 9472}
          resources:
            limits:
              ephemeral-storage: 128Mi
              memory: 160Mi
            requests:
              cpu: 10m
              ephemeral-storage: 16Mi
              memory: 48Mi
          startupProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 30
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
            runAsUser: 0
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: spool, mountPath: /var/lib/epitaph}
            - {name: token, mountPath: /var/run/secrets/epitaph.dev, readOnly: true}
      volumes:
        # The whole root, because the kubelet's directories may be symlinks to anywhere.
        - name: host
          hostPath: {path: /, type: Directory}
        - name: spool
          hostPath: {path: /var/lib/epitaph, type: DirectoryOrCreate}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: epitaph.dev, expirationSeconds: 3600, path: token}
