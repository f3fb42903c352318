# Records as the release c815223 wrote them, with every field set.
---
apiVersion: epitaph.dev/v1alpha1
kind: PodEpitaph
metadata:
  name: of-c815223
  namespace: default
record:
  caller: caller
  containers:
  - attempts:
    - exitCode: 1
      finished: "2026-01-02T03:04:05Z"
      id: id
      reasonCode: ContainerOOM
      signal: signal
    exitCode: 1
    name: name
    restarts: 1
    signal: signal
  controller:
    apiVersion: apiversion
    kind: kind
    name: name
    uid: uid
  culprit:
    podName: podname
    podNamespace: podnamespace
    podUID: poduid
  fault: Workload
  labels:
    key: labels
  nodeName: nodename
  owner:
    apiVersion: apiversion
    kind: kind
    name: name
    uid: uid
  peaks:
  - bytes: 1
    volume: volume
  podName: podname
  podUID: poduid
  reason: reason
  reasonCode: ContainerOOM
  restart: true
  retryable: "false"
  time: "2026-01-02T03:04:05Z"
  timeline:
  - time: "2026-01-02T03:04:05Z"
    what: what
---
apiVersion: epitaph.dev/v1alpha1
kind: NodeEpitaph
metadata:
  name: of-c815223
record:
  acted: "2026-01-02T03:04:05Z"
  bootID: bootid
  cause: cause
  function: function
  inferred: true
  kernelLog: kernellog
  kernelRelease: kernelrelease
  message: message
  module: module
  nodeLabels:
    key: nodelabels
  nodeName: nodename
  nodeTaints:
  - effect: NoSchedule
    key: key
    timeAdded: "2026-01-02T03:04:05Z"
    value: value
  nodeUID: nodeuid
  outcome: Annotated
  outcomeReason: outcomereason
  podCount: 1
  pods:
  - containers:
    - containers
    controller: controller
    name: name
    namespace: namespace
    owner:
      apiVersion: apiversion
      kind: kind
      name: name
      uid: uid
    uid: uid
  proof: Userdata
  reason: reason
  reasonCode: ContainerOOM
  returned: "2026-01-02T03:04:05Z"
  signature: signature
  suspects:
  - deaths: 1
    kind: kind
    name: name
    namespace: namespace
  task: task
  time: "2026-01-02T03:04:05Z"
