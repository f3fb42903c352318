# Grafana's sidecar finds this ConfigMap by its label. Without the sidecar, import epitaph.json.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: epitaph-dashboard
    namespace: epitaph-system
    files: [epitaph.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1", app.kubernetes.io/name: epitaph}
