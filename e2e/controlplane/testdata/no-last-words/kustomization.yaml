apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../../../deploy/base]
components: [../../../../deploy/components/no-last-words]
