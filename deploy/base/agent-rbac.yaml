# Generated from deploy/chart by make generate. Do not edit.
# The agent only reads.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: epitaph-agent
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: epitaph-agent
  labels:
    app.kubernetes.io/name: epitaph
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
  name: epitaph-agent
  labels:
    app.kubernetes.io/name: epitaph
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: epitaph-agent}
subjects:
  - {kind: ServiceAccount, name: epitaph-agent, namespace: "epitaph-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: epitaph-agent
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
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
  name: epitaph-agent
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: epitaph-agent}
subjects:
  - {kind: ServiceAccount, name: epitaph-agent, namespace: "epitaph-system"}
