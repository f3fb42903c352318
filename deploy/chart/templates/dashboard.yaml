{{- if .Values.components.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.namePrefix }}epitaph-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {grafana_dashboard: "1", app.kubernetes.io/name: epitaph}
data:
  epitaph.json: {{ .Files.Get "components/dashboard/epitaph.json" | quote }}
{{- end }}
