{{- if index .Values.components "notify-last-words" }}
{{- if not .Values.components.notify }}
  {{- fail "components.notify-last-words needs components.notify" }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "epitaph.name" . }}-notify-last-words
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
rules:
  - apiGroups: [epitaph.dev]
    resources: [podlastwords]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-notify-last-words
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "epitaph.name" . }}-notify-last-words}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-notifier, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
