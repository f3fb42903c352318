# Generated from deploy/chart by make generate. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: epitaph-agent-scc
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects:
  - {kind: ServiceAccount, name: epitaph-agent, namespace: "epitaph-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: epitaph-aggregator-scc
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:hostnetwork-v2"}
subjects:
  - {kind: ServiceAccount, name: epitaph-aggregator, namespace: "epitaph-system"}
