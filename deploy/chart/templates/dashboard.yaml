{{- if .Values.components.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "epitaph.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" (dict "Values" .Values "more" .Values.dashboard.labels) | nindent 4 }}
  {{- with .Values.dashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  epitaph.json: {{ .Files.Get "files/epitaph.json" | quote }}
{{- end }}
