# Generated from deploy/chart by make generate. Do not edit.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - constraints.yaml
patches:
  - target: {kind: DaemonSet, name: epitaph-agent}
    patch: |
      - {"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"--kubelet-ca=/etc/kubernetes/kubelet-ca.crt"}
  - target: {kind: Service, name: epitaph-aggregator}
    patch: |
      - {"op":"replace","path":"/spec/ports/1/port","value":9476}
  - target: {kind: Deployment, name: epitaph-aggregator}
    patch: |
      - {"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"--netconsole-address=:9476"}
      - {"op":"replace","path":"/spec/template/spec/containers/0/ports/2/containerPort","value":9476}
      - {"op":"replace","path":"/spec/template/spec/containers/0/ports/2/hostPort","value":9476}
      - {"op":"remove","path":"/spec/template/spec/securityContext/runAsGroup"}
      - {"op":"remove","path":"/spec/template/spec/securityContext/runAsUser"}
  - target: {kind: Deployment, name: epitaph-notifier}
    patch: |
      - {"op":"remove","path":"/spec/template/spec/securityContext/runAsGroup"}
      - {"op":"remove","path":"/spec/template/spec/securityContext/runAsUser"}
