{{- if .Values.components.notify }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "epitaph.name" . }}-notifier
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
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
        {{- include "epitaph.labels" (dict "Values" .Values "more" .Values.notifier.podLabels) | nindent 8 }}
        app.kubernetes.io/component: notifier
      annotations:
        epitaph.dev/service: {{ include "epitaph.name" . }}-aggregator
        {{- with .Values.notifier.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "epitaph.name" . }}-notifier
      {{- with .Values.notifier.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with include "epitaph.pullSecrets" . | fromYamlArray }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      {{- with .Values.notifier.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.notifier.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.notifier.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        {{- with .Values.notifier.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with include "epitaph.podSecurityContext" (dict "Values" .Values "own" .Values.notifier) | fromYaml }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: notifier
          image: {{ include "epitaph.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/epitaph-notifier]
          args:
            - --namespace=$(NAMESPACE)
            {{- with .Values.notifier.args }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
            - name: EPITAPH_SERVICE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['epitaph.dev/service']"}}
            - name: EPITAPH_MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
            {{- with .Values.notifier.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: health, containerPort: 9475}
          {{- with .Values.notifier.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          {{- with .Values.notifier.securityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: receivers, mountPath: /etc/epitaph/receivers, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/epitaph.dev, readOnly: true}
            {{- with .Values.notifier.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: receivers
          secret: {secretName: {{ .Values.notifier.existingSecret | quote }}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: epitaph.dev, expirationSeconds: 3600, path: token}
        {{- with .Values.notifier.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
