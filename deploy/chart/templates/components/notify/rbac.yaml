{{- if .Values.components.notify }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "epitaph.name" . }}-notifier
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-notifier
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "epitaph.name" . }}-watcher}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-notifier, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "epitaph.name" . }}-notifier
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
rules:
  # The aggregator's address, and the CA certificate that verifies it.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [epitaph-ca]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "epitaph.name" . }}-notify-alertmanager, {{ include "epitaph.name" . }}-notify-webhook, {{ include "epitaph.name" . }}-notify-slack, {{ include "epitaph.name" . }}-notify-otlp]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-notifier
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "epitaph.name" . }}-notifier}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-notifier, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
