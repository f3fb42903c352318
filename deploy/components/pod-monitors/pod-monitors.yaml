# Generated from deploy/chart by make generate. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: epitaph-agent
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: epitaph, app.kubernetes.io/component: agent}
  podMetricsEndpoints:
    - port: health
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: epitaph-aggregator
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: epitaph, app.kubernetes.io/component: aggregator}
  podMetricsEndpoints:
    - port: health
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: epitaph-notifier
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: epitaph, app.kubernetes.io/component: notifier}
  podMetricsEndpoints:
    - port: health
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
