{{- if index .Values.components "pod-monitors" }}
{{- range $program := list "agent" "aggregator" "notifier" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "epitaph.name" $ }}-{{ $program }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" (dict "Values" $.Values "more" $.Values.podMonitors.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: epitaph, app.kubernetes.io/component: {{ $program }}}
  podMetricsEndpoints:
    - port: health
      {{- with $.Values.podMonitors.interval }}
      interval: {{ . | quote }}
      {{- end }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}
