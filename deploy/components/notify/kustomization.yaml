# Tells owners of deaths and forecasts. It needs the Secret epitaph-receivers; see docs/notifications.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - notifier.yaml
  - rbac.yaml
  - state.yaml
