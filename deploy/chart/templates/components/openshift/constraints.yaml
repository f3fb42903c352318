{{- if .Values.components.openshift }}
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-agent-scc
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-agent, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-aggregator-scc
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:hostnetwork-v2"}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-aggregator, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
