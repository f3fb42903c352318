apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "epitaph.name" . }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: epitaph
      app.kubernetes.io/component: agent
  minReadySeconds: 10
  updateStrategy:
    {{- include "epitaph.strategy" .Values.agent.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "epitaph.labels" (dict "Values" .Values "more" .Values.agent.podLabels) | nindent 8 }}
        app.kubernetes.io/component: agent
      annotations:
        epitaph.dev/service: {{ include "epitaph.name" . }}-aggregator
        {{- with .Values.agent.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "epitaph.name" . }}-agent
      {{- with .Values.agent.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with include "epitaph.pullSecrets" . | fromYamlArray }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      # netconsole is set up in the node's network, and the agent must work where the pod network does not.
      hostNetwork: true
      # On newer kernels, each PID namespace has its own pid_max. The agent needs the node's, which the kubelet uses for eviction.
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- with .Values.agent.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with include "epitaph.agentAffinity" . | fromYaml }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.agent.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        - operator: Exists
        {{- with .Values.agent.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.agent.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "epitaph.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/epitaph-agent]
          args:
            - --namespace=$(NAMESPACE)
            - --node-name=$(NODE_NAME)
            - --kubelet-ip=$(NODE_IP)
            {{- if .Values.components.aks }}
            - --kubelet-ca=/etc/kubernetes/certs/kubeletserver.crt
            {{- end }}
            {{- if .Values.components.k3s }}
            - --kubelet-ca=/var/lib/rancher/k3s/agent/server-ca.crt
            {{- end }}
            {{- if index .Values.components "no-last-words" }}
            - --last-words=false
            {{- end }}
            {{- if .Values.components.openshift }}
            - --kubelet-ca=/etc/kubernetes/kubelet-ca.crt
            {{- end }}
            {{- with .Values.agent.args }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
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
            {{- if not (include "epitaph.sets" (list .Values.agent "GOGC")) }}
            # A lower value saves little memory, and collections are already the largest part of the idle CPU.
            - {name: GOGC, value: "85"}
            {{- end }}
            {{- if not (include "epitaph.sets" (list .Values.agent "GODEBUG")) }}
            # Huge pages would double a heap this small.
            - {name: GODEBUG, value: disablethp=1}
            {{- end }}
            {{- if not (include "epitaph.sets" (list .Values.agent "GOMAXPROCS")) }}
            - {name: GOMAXPROCS, value: "2"}
            {{- end }}
            {{- with .Values.agent.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: health, containerPort: 9472, hostPort: 9472}
          {{- with .Values.agent.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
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
          {{- with .Values.agent.securityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: spool, mountPath: /var/lib/epitaph}
            - {name: token, mountPath: /var/run/secrets/epitaph.dev, readOnly: true}
            {{- with .Values.agent.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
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
        {{- with .Values.agent.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
