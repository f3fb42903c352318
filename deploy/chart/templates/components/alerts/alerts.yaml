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
    {{- range $group := (.Files.Get "files/rules.yaml" | fromYaml).groups }}
    {{- $rules := list }}
    {{- range $group.rules }}
      {{- with .annotations }}
        {{- $_ := set . "runbook_url" (print $.Values.docsURL (trimPrefix "docs/" .runbook_url)) }}
      {{- end }}
      {{- if not (get $.Values.alerts.disabled (default "" .alert)) }}
        {{- $rules = append $rules . }}
      {{- end }}
    {{- end }}
    - name: {{ $group.name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
    {{- end }}
{{- end }}
