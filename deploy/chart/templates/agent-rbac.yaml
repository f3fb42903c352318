# The agent only reads.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "epitaph.name" . }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "epitaph.name" . }}-agent
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
rules:
  # The agent asks only for its own node's pods, but RBAC cannot express that.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # The kubelet's eviction thresholds and, on a node with hugepages, its feature gates. nodes/proxy would also allow exec in every pod.
  - apiGroups: [""]
    resources: [nodes/configz, nodes/metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-agent
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "epitaph.name" . }}-agent}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-agent, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "epitaph.name" . }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
rules:
  # The aggregator's address, and the CA certificate that verifies it.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [epitaph-ca]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "epitaph.name" . }}-agent}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-agent, namespace: {{ .Release.Namespace | quote }}}
