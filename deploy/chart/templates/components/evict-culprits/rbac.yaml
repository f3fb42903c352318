{{- if index .Values.components "evict-culprits" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "epitaph.name" . }}-evict-culprits
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To re-read the pod before evicting it, and to check whether its namespace has opted out.
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [get]
  # To spare a Service's last ready replica, unless a PodDisruptionBudget allows its eviction.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-evict-culprits
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "epitaph.name" . }}-evict-culprits}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-aggregator, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
