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
# For kubectl epitaph status, drill, disk, watch, pause and resume. Nobody has this role by default; read docs/security.md before you bind it.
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
# The API server's proxy takes a team's plugin to the aggregators' health port, which passes it on to gRPC.
apiVersion: v1
kind: Service
metadata:
  name: epitaph-tunnel
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: aggregator
  ports:
    - {port: 9471, targetPort: health, protocol: TCP}
---
# For a team's disk and watch. It reaches that one port, and reads its metrics. Nobody has this role by default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: epitaph-connect
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: [epitaph-tunnel]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [epitaph-ca]
    verbs: [get]
  # To find the prefix of Epitaph's names.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
