{{- if .Values.components.alerts }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "epitaph.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" (dict "Values" .Values "more" .Values.alerts.labels) | nindent 4 }}
spec:
  groups:
    {{- range (.Files.Get "files/rules.yaml" | fromYaml).groups }}
    - name: {{ .name }}
      rules:
        {{- range .rules }}
        {{- if not (get $.Values.alerts.disabled (default "" .alert)) }}
        {{- with .annotations }}
          {{- $_ := set . "runbook_url" (print $.Values.docsURL (trimPrefix "docs/" .runbook_url)) }}
        {{- end }}
        - {{ toYaml . | indent 10 | trim }}
        {{- end }}
        {{- end }}
    {{- end }}
{{- end }}
