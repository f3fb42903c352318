{{- /* On AWS, OpenShift opens only the ports from 9000 to 9999 between nodes. */}}
{{- $lastGaspPort := ternary 9476 6666 .Values.components.openshift -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "epitaph.name" . }}-aggregator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
    app.kubernetes.io/component: aggregator
spec:
  # Host ports keep the replicas on different nodes.
  replicas: {{ ternary 1 .Values.aggregator.replicas .Values.components.kind }}
  selector:
    matchLabels:
      app.kubernetes.io/name: epitaph
      app.kubernetes.io/component: aggregator
  # In a rollout, gives every agent time to redirect its panic messages to the new replica before the other one stops.
  minReadySeconds: 30
  strategy:
    {{- include "epitaph.strategy" .Values.aggregator.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "epitaph.labels" (dict "Values" .Values "more" .Values.aggregator.podLabels) | nindent 8 }}
        app.kubernetes.io/component: aggregator
      annotations:
        epitaph.dev/service: {{ include "epitaph.name" . }}-aggregator
        {{- with .Values.aggregator.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "epitaph.name" . }}-aggregator
      {{- with .Values.aggregator.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with include "epitaph.pullSecrets" . | fromYamlArray }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      # netconsole bypasses routing and netfilter, so it cannot reach a ClusterIP or a pod on an overlay network.
      hostNetwork: true
      enableServiceLinks: false
      {{- with .Values.aggregator.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.aggregator.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.aggregator.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        {{- with .Values.aggregator.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with include "epitaph.podSecurityContext" (dict "Values" .Values "own" .Values.aggregator) | fromYaml }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: aggregator
          image: {{ include "epitaph.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/epitaph-aggregator]
          args:
            - --namespace=$(NAMESPACE)
            - --on-panic={{ .Values.mode | replace "observe" "annotate" }}
            - --peer-ip=$(NODE_IP)
            - --tunnel-address=:9477
            {{- if eq .Values.mode "observe" }}
            - --remedy-dry-run
            {{- end }}
            {{- if index .Values.components "adapt-retries" }}
            - --adapt-retries
            {{- end }}
            {{- if index .Values.components "end-back-off" }}
            - --end-back-off
            {{- end }}
            {{- if index .Values.components "evict-culprits" }}
            - --evict-culprits
            {{- end }}
            {{- if index .Values.components "name-callers" }}
            - --name-callers
            {{- end }}
            {{- if index .Values.components "no-last-words" }}
            - --last-words=false
            {{- end }}
            {{- if .Values.components.openshift }}
            - --netconsole-address=:{{ $lastGaspPort }}
            {{- end }}
            {{- if index .Values.components "remedy-dry-run" }}
            - --remedy-dry-run
            {{- end }}
            {{- if index .Values.components "restore-nodes" }}
            - --restore-nodes
            {{- end }}
            {{- with .Values.clusterName }}
            - {{ print "--cluster-name=" . | quote }}
            {{- end }}
            {{- with .Values.aggregator.args }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
            - name: NODE_IP
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.hostIP}}
            - name: EPITAPH_MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
            - name: EPITAPH_SERVICE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['epitaph.dev/service']"}}
            {{- if not (include "epitaph.sets" (list .Values.aggregator "GOGC")) }}
            # Most of the heap is a long-lived cache, so collect garbage well before the heap doubles.
            - {name: GOGC, value: "40"}
            {{- end }}
            {{- with .Values.aggregator.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 9470, hostPort: 9470}
            - {name: health, containerPort: 9471, hostPort: 9471}
            # The same port is open for TCP. It is not listed, because a patch would merge two ports with the same number.
            - {name: netconsole, containerPort: {{ $lastGaspPort }}, hostPort: {{ $lastGaspPort }}, protocol: UDP}
            - {name: tunnel, containerPort: 9477, hostPort: 9477}
          {{- with .Values.aggregator.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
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
          {{- with .Values.aggregator.securityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.aggregator.volumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with .Values.aggregator.volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
# The agents read this Service's endpoints, and find the ports by name.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "epitaph.name" . }}-aggregator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
    app.kubernetes.io/component: aggregator
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: epitaph
    app.kubernetes.io/component: aggregator
  ports:
    - {name: grpc, port: 9470, targetPort: grpc, protocol: TCP}
    - {name: netconsole, port: {{ $lastGaspPort }}, targetPort: netconsole, protocol: UDP}
---
# A drain evicts one replica at a time. In a one-node cluster, the leader sets the label below on its pod, so that it can be drained.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "epitaph.name" . }}-aggregator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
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
