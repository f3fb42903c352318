# Fails a panicked node's pods and taints it out-of-service. Epitaph has no permission to delete a Node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target: {kind: ClusterRole, name: epitaph-aggregator-actions}
    patch: |
      - {op: test, path: /rules/1/resources, value: [nodes]}
      - {op: replace, path: /rules/1/verbs, value: [patch]}
  - target: {kind: Deployment, name: epitaph-aggregator}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/args/1, value: --on-panic=delete}
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: --on-panic=taint}
