# Generated from deploy/chart by make generate. Do not edit.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - webhook.yaml
patches:
  - target: {kind: Deployment, name: epitaph-aggregator}
    patch: |
      - {"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"--restore-nodes"}
