# Generated from deploy/chart by make generate. Do not edit.
# GKE admits these priority classes outside kube-system only where a quota names them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: epitaph-critical-pods
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
spec:
  hard:
    pods: 100k
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical, system-cluster-critical]
