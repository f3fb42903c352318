# Evicts an annotated pod that is in a long restart back-off after clean exits, so that it is replaced. See docs/remedies.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target: {kind: Deployment, name: epitaph-aggregator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --end-back-off}
