# Gives a retry more memory or storage, or another node, where its pod asks for that. See docs/jobs.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - webhook.yaml
patches:
  - target: {kind: Deployment, name: epitaph-aggregator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --adapt-retries}
