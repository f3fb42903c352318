# After a proven panic: observe, taint or delete. These are deploy/overlays/observe, deploy/overlays/taint and deploy/base.
mode: observe

image:
  repository: localhost/epitaph
  # By default the chart's appVersion.
  tag: ""
  # As in "sha256:…". It pins the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

global:
  # Replaces the registry in image.repository.
  imageRegistry: ""
  imagePullSecrets: []

# The cluster's name in log lines and notifications.
clusterName: ""
# Goes before the name of each object, as in "ops-".
namePrefix: ""
# For every object and pod.
commonLabels: {}
# Where you serve the folder docs/, with a final slash, for the alerts' runbook_url.
docsURL: docs/

crds:
  install: true

# Each is also a folder of deploy/components.
components:
  # Gives a retry more memory or storage, or another node, where its pod asks for that.
  adapt-retries: false
  # Alert and recording rules, for the Prometheus operator.
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Replaces an annotated pod that is in a long back-off after clean exits.
  end-back-off: false
  # Evicts a pod that exceeds a storage limit, or is about to fill its node's disk.
  evict-culprits: false
  # Names who deleted a pod or a Node.
  name-callers: false
  # Reads no container's log, and stores no termination message.
  no-last-words: false
  # Tells owners of deaths and forecasts. It needs the Secret notifier.existingSecret.
  notify: false
  # Lets the notifier read last words, for the receivers that ask for them.
  notify-last-words: false
  # PodMonitors, for the Prometheus operator.
  pod-monitors: false
  # Makes evict-culprits and end-back-off only report what they would do.
  remedy-dry-run: false
  # Gives a Node that Epitaph deleted its labels and taints back when it registers again.
  restore-nodes: false
  # Platforms; see docs/install.md. kind is for any cluster that may have one node.
  aks: false
  eks: false
  k3s: false
  kind: false
  openshift: false

# kube-prometheus-stack by default takes only the monitors and rules with the label "release: ITS-RELEASE".
podMonitors:
  labels: {}
  interval: ""
alerts:
  labels: {}
  # As in "EpitaphPaused: true".
  disabled: {}
dashboard:
  labels:
    grafana_dashboard: "1"
  annotations: {}

# A program's args, env, tolerations, volumes and volumeMounts add to the chart's own.
agent:
  args: []
  env: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  topologySpreadConstraints: []
  volumes: []
  volumeMounts: []
  priorityClassName: system-node-critical
  affinity: {}
  # No CPU limit: a throttled agent would respond late exactly when its node is in trouble.
  resources:
    requests: {cpu: 10m, memory: 48Mi, ephemeral-storage: 16Mi}
    limits: {memory: 160Mi, ephemeral-storage: 128Mi}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  podSecurityContext: {}
  securityContext:
    privileged: true
    runAsUser: 0
    readOnlyRootFilesystem: true

aggregator:
  # At most 3. Each needs a node of its own.
  replicas: 2
  args: []
  env: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  topologySpreadConstraints: []
  volumes: []
  volumeMounts: []
  priorityClassName: system-cluster-critical
  # A node that runs no workloads is the least likely to panic.
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  resources:
    requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 16Mi}
    limits: {memory: 1Gi, ephemeral-storage: 128Mi}
  # No surge: one more pod would need one more node.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

# It has one replica and no rolling update, since two at once would send everything twice.
notifier:
  # The Secret with the receivers; see docs/notifications.md.
  existingSecret: epitaph-receivers
  args: []
  env: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  topologySpreadConstraints: []
  volumes: []
  volumeMounts: []
  priorityClassName: ""
  affinity: {}
  resources:
    requests: {cpu: 10m, memory: 32Mi, ephemeral-storage: 16Mi}
    limits: {memory: 128Mi, ephemeral-storage: 128Mi}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
