# Generated from deploy/chart by make generate. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: epitaph-end-back-off
  labels:
    app.kubernetes.io/name: epitaph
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
  # To check that the pod's controller exists and can replace it.
  - apiGroups: [apps]
    resources: [replicasets, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: epitaph-end-back-off
  labels:
    app.kubernetes.io/name: epitaph
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: epitaph-end-back-off}
subjects:
  - {kind: ServiceAccount, name: epitaph-aggregator, namespace: "epitaph-system"}
