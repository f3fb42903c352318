# After a proven panic: observe, taint or delete. These are deploy/overlays/observe, deploy/overlays/taint and deploy/base.
mode: observe

image:
  repository: localhost/epitaph
  # By default the chart's appVersion.
  tag: ""
  pullSecrets: []

# The cluster's name in log lines and notifications.
clusterName: ""
# Goes before the name of each object, as in "ops-".
namePrefix: ""
# Where you serve the folder docs/, with a final slash, for the alerts' runbook_url.
docsURL: docs/

# Each is a folder of deploy/components.
components:
  adapt-retries: false
  alerts: false
  dashboard: false
  end-back-off: false
  evict-culprits: false
  name-callers: false
  no-last-words: false
  notify: false
  notify-last-words: false
  pod-monitors: false
  remedy-dry-run: false
  restore-nodes: false
  aks: false
  eks: false
  k3s: false
  kind: false
  openshift: false

# These add to the manifests' own settings, or override them.
agent:
  # More flags; see docs/install.md.
  args: []
  resources: {}
  nodeSelector: {}
  tolerations: []
  podLabels: {}
  podAnnotations: {}
aggregator:
  args: []
  resources: {}
  nodeSelector: {}
  tolerations: []
  podLabels: {}
  podAnnotations: {}
notifier:
  args: []
  resources: {}
  nodeSelector: {}
  tolerations: []
  podLabels: {}
  podAnnotations: {}
