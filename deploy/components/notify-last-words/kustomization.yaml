# Lets the notifier read the ends of failed containers' logs, for the receivers that ask for them. It goes after notify.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
