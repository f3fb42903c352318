# Generated from deploy/chart by make generate. Do not edit.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target: {kind: ClusterRole, name: epitaph-aggregator-actions}
    patch: |
      - {"op":"remove","path":"/rules/1/verbs/1"}
  - target: {kind: Deployment, name: epitaph-aggregator}
    patch: |
      - {"op":"replace","path":"/spec/template/spec/containers/0/args/1","value":"--on-panic=taint"}
