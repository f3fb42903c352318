# Generated from deploy/chart by make generate. Do not edit.
# kubectl epitaph calls the aggregator with a short-lived token of this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: epitaph-cli
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: epitaph-cli
  labels:
    app.kubernetes.io/name: epitaph
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: epitaph-watcher}
subjects:
  - {kind: ServiceAccount, name: epitaph-cli, namespace: "epitaph-system"}
---
# For kubectl epitaph status, drill, disk, watch, pause and resume. Nobody has this role by default; read docs/security.md before you bind it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: epitaph-operator
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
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
# For a team's disk and watch. It reaches that one port, which serves nothing else. Nobody has this role by default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: epitaph-connect
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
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
---
# The API server's proxy takes a team's plugin to the aggregators' tunnel port, which passes it on to gRPC.
apiVersion: v1
kind: Service
metadata:
  name: epitaph-tunnel
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: epitaph
    app.kubernetes.io/component: aggregator
  ports:
    - {port: 9477, targetPort: tunnel, protocol: TCP}
