# Gives a Node that Epitaph deleted its labels and taints back when it registers again. See docs/panics.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - webhook.yaml
patches:
  - target: {kind: Deployment, name: epitaph-aggregator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --restore-nodes}
