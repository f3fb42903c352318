# Untried. Each program gets a security context constraint, and OpenShift picks the user. It goes after notify.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - constraints.yaml
patches:
  - target: {kind: Deployment, name: epitaph-(aggregator|notifier)}
    patch: |
      - {op: remove, path: /spec/template/spec/securityContext/runAsUser}
      - {op: remove, path: /spec/template/spec/securityContext/runAsGroup}
