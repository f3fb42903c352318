# make generate writes the files that this lists from deploy/chart, except for namespace.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: epitaph-system
labels:
  - pairs:
      app.kubernetes.io/name: epitaph
configurations:
  - name-references.yaml
resources:
  - crds/epitaph.dev_nodeepitaphs.yaml
  - crds/epitaph.dev_podepitaphs.yaml
  - crds/epitaph.dev_podlastwords.yaml
  - namespace.yaml
  - quota.yaml
  - agent-rbac.yaml
  - agent.yaml
  - aggregator-rbac.yaml
  - aggregator.yaml
  - admission.yaml
  - watcher-rbac.yaml
  - cli-rbac.yaml
