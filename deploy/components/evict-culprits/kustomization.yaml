# Evicts a pod that exceeds a storage limit, or is about to fill its node's disk. See docs/remedies.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target: {kind: Deployment, name: epitaph-aggregator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --evict-culprits}
