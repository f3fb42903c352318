# Generated from deploy/chart by make generate. Do not edit.
# A drain evicts one replica at a time. In a one-node cluster, the leader sets the label below on its pod, so that it can be drained.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: epitaph-aggregator
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
    app.kubernetes.io/component: aggregator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: epitaph
      app.kubernetes.io/component: aggregator
    matchExpressions:
      - {key: epitaph.dev/only-node, operator: DoesNotExist}
---
# The agents read this Service's endpoints, and find the ports by name.
apiVersion: v1
kind: Service
metadata:
  name: epitaph-aggregator
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
    app.kubernetes.io/component: aggregator
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: epitaph
    app.kubernetes.io/component: aggregator
  ports:
    - {name: grpc, port: 9470, targetPort: grpc, protocol: TCP}
    - {name: netconsole, port: 6666, targetPort: netconsole, protocol: UDP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: epitaph-aggregator
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
    app.kubernetes.io/component: aggregator
spec:
  # Host ports keep the replicas on different nodes.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: epitaph
      app.kubernetes.io/component: aggregator
  # In a rollout, gives every agent time to redirect its panic messages to the new replica before the other one stops.
  minReadySeconds: 30
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: epitaph
        app.kubernetes.io/component: aggregator
      annotations:
        epitaph.dev/service: epitaph-aggregator
    spec:
      serviceAccountName: epitaph-aggregator
      priorityClassName: "system-cluster-critical"
      # netconsole bypasses routing and netfilter, so it cannot reach a ClusterIP or a pod on an overlay network.
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            weight: 100
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: aggregator
          image: "localhost/epitaph:dev"
          imagePullPolicy: IfNotPresent
          command: [/epitaph-aggregator]
          args:
            - --namespace=$(NAMESPACE)
            - --on-panic=delete
            - --peer-ip=$(NODE_IP)
            - --tunnel-address=:9477
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
            - name: NODE_IP
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.hostIP}}
            - name: EPITAPH_MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
            - name: EPITAPH_SERVICE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['epitaph.dev/service']"}}
            # Most of the heap is a long-lived cache, so collect garbage well before the heap doubles.
            - {name: GOGC, value: "40"}
          ports:
            - {name: grpc, containerPort: 9470, hostPort: 9470}
            - {name: health, containerPort: 9471, hostPort: 9471}
            # The same port is open for TCP. It is not listed, because a patch would merge two ports with the same number.
            - {name: netconsole, containerPort: 6666, hostPort: 6666, protocol: UDP}
            - {name: tunnel, containerPort: 9477, hostPort: 9477}
          resources:
            limits:
              ephemeral-storage: 128Mi
              memory: 1Gi
            requests:
              cpu: 100m
              ephemeral-storage: 16Mi
              memory: 256Mi
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 10
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
