# Generated from deploy/chart by make generate. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: epitaph-notifier
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: epitaph-notifier
  labels:
    app.kubernetes.io/name: epitaph
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: epitaph-watcher}
subjects:
  - {kind: ServiceAccount, name: epitaph-notifier, namespace: "epitaph-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: epitaph-notifier
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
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
    resourceNames: [epitaph-notify-alertmanager, epitaph-notify-webhook, epitaph-notify-slack, epitaph-notify-otlp]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: epitaph-notifier
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: epitaph-notifier}
subjects:
  - {kind: ServiceAccount, name: epitaph-notifier, namespace: "epitaph-system"}
