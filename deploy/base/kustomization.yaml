apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: epitaph-system
labels:
  - pairs:
      app.kubernetes.io/name: epitaph
    includeSelectors: true
images:
  # Name your own image in your own kustomization; see docs/install.md.
  - name: localhost/epitaph
    newName: localhost/epitaph
    newTag: dev
configurations:
  - name-references.yaml
resources:
  - crds/epitaph.dev_nodeepitaphs.yaml
  - crds/epitaph.dev_podepitaphs.yaml
  - crds/epitaph.dev_podlastwords.yaml
  - namespace.yaml
  - agent-rbac.yaml
  - agent.yaml
  - aggregator-rbac.yaml
  - aggregator.yaml
  - admission.yaml
  - watcher-rbac.yaml
  - cli-rbac.yaml
