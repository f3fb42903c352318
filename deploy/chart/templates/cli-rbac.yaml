# kubectl epitaph calls the aggregator with a short-lived token of this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "epitaph.name" . }}-cli
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-cli
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "epitaph.name" . }}-watcher}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-cli, namespace: {{ .Release.Namespace | quote }}}
---
# For kubectl epitaph status, drill, disk, watch, pause and resume. Nobody has this role by default; read docs/security.md before you bind it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "epitaph.name" . }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [{{ include "epitaph.name" . }}-cli]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, daemonsets]
    verbs: [get, list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [epitaph-ca, epitaph-pause]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [epitaph-pause]
    verbs: [delete]
---
# The API server's proxy takes a team's plugin to the aggregators' tunnel port, which passes it on to gRPC.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "epitaph.name" . }}-tunnel
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: epitaph
    app.kubernetes.io/component: aggregator
  ports:
    - {port: 9477, targetPort: tunnel, protocol: TCP}
---
# For a team's disk and watch. It reaches that one port, which serves nothing else. Nobody has this role by default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "epitaph.name" . }}-connect
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: [{{ include "epitaph.name" . }}-tunnel]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [epitaph-ca]
    verbs: [get]
  # To find the prefix of Epitaph's names.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
