# In a cluster of two nodes, the default budget allows one panic in ten minutes. Here both panic at once, and one again later.
resources: [../../../deploy/base]
patches:
  - target: {kind: Deployment, name: epitaph-aggregator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --budget-percent=100}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --budget-window=1s}
