# Epitaph explains deaths and reports what it would have done. It has no permission to delete a pod or to change a Node,
# and a remedy only makes dry runs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  # The role is emptied rather than removed, because kubectl apply would leave an earlier install's role in force.
  - target: {kind: ClusterRole, name: epitaph-aggregator-actions}
    patch: |
      - {op: replace, path: /rules, value: []}
  - target: {kind: Deployment, name: epitaph-aggregator}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/args/1, value: --on-panic=delete}
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: --on-panic=annotate}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --remedy-dry-run}
