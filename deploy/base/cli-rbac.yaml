# kubectl epitaph calls the aggregator with a short-lived token of this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: epitaph-cli
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: epitaph-cli
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: epitaph-watcher}
subjects:
  - {kind: ServiceAccount, name: epitaph-cli}
---
# For kubectl epitaph status, disk, watch, pause and resume. Nobody has this role by default; read docs/security.md before you bind it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: epitaph-operator
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [epitaph-cli]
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
    verbs: [get]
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
