# Generated from deploy/chart by make generate. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: epitaph-notify-last-words
  labels:
    app.kubernetes.io/name: epitaph
rules:
  - apiGroups: [epitaph.dev]
    resources: [podlastwords]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: epitaph-notify-last-words
  labels:
    app.kubernetes.io/name: epitaph
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: epitaph-notify-last-words}
subjects:
  - {kind: ServiceAccount, name: epitaph-notifier, namespace: "epitaph-system"}
