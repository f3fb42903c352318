apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "epitaph.name" . }}-aggregator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "epitaph.name" . }}-aggregator
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Annotations are also written through pods/status, so the aggregator cannot change what a pod runs.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # To find Nodes with a local volume, which are tainted instead of deleted.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch]
  # The nodes' Leases, and the aggregator's own. A Role in kube-node-lease would not survive kustomize's namespace setting.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
  - apiGroups: [epitaph.dev]
    resources: [nodeepitaphs, podepitaphs]
    verbs: [get, list, watch, create, update, delete]
  # To keep the counts of trimmed records in those that stay.
  - apiGroups: [epitaph.dev]
    resources: [podepitaphs]
    verbs: [patch]
  # It stores last words, where their namespace has not opted out. It watches their names, to delete them after their record.
  - apiGroups: [epitaph.dev]
    resources: [podlastwords]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # The aggregator reads Events as evidence, and writes one for each abnormal pod end.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create, patch]
  # To read a Job's deadline and suspension, and to find each pod's top-level owner.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get, list, watch]
  # To tell a run that its CronJob has replaced, and to find the pods that belong together.
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch]
  # To authenticate and authorize gRPC callers.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-aggregator
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "epitaph.name" . }}-aggregator}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-aggregator, namespace: {{ .Release.Namespace | quote }}}
---
# The actions on a panicked node. The mode "observe" has none of these permissions.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "epitaph.name" . }}-aggregator-actions
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
{{- if eq .Values.mode "observe" }}
# The role is emptied rather than removed, because kubectl apply would leave an earlier install's role in force.
rules: []
{{- else }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch{{ if eq .Values.mode "delete" }}, delete{{ end }}]
  # To release a dead node's volumes.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-aggregator-actions
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "epitaph.name" . }}-aggregator-actions}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-aggregator, namespace: {{ .Release.Namespace | quote }}}
---
# The aggregator's own state: the certificate authority and the leader's Lease. RBAC cannot limit create to a name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "epitaph.name" . }}-aggregator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [epitaph-ca]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [epitaph-ca, epitaph-retries]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [epitaph-pause]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "epitaph.name" . }}-aggregator]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-aggregator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "epitaph.name" . }}-aggregator}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-aggregator, namespace: {{ .Release.Namespace | quote }}}
