# Records as the release 377a3b1 wrote them, with every field set.
---
apiVersion: epitaph.dev/v1alpha1
kind: PodEpitaph
metadata:
  name: of-377a3b1
  namespace: default
record:
  advice: advice
  caller: caller
  containers:
  - attempts:
    - exitCode: 1
      finished: "2026-01-02T03:04:05Z"
      id: id
      number: 1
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
  earlier:
  - count: 1
    fault: Workload
    last: "2026-01-02T03:04:05Z"
    ranSeconds: 1
    reasonCode: ContainerOOM
    requests:
      key: 64Mi
  evidence: evidence
  facts:
    bystander:
      container: container
      end: end
      millisecondsBefore: 1
      process: process
    crash:
      file: file
      offset: 1
      symbol: symbol
    limit:
      has: has
      kind: kind
      limit: 1
      main: true
      millisecondsBefore: 1
      mount:
        kind: kind
        name: name
        usedBytes: 1
      needs: needs
      process: process
      subject: subject
    memory:
      byExec: true
      earlierImage: earlierimage
      earlierLimitBytes: 1
      files:
      - kind: kind
        name: name
        usedBytes: 1
      growthBytesPerMinute: 1
      kernelBytes: 1
      limitBytes: 1
      processBytes: 1
      samples:
      - 1
      shape: shape
      stepSeconds: 1
      suggestedLimitBytes: 1
      usualBytes: 1
    nodeFault:
      cause: cause
      device: device
      kind: kind
      millisecondsBefore: 1
      tie: tie
    obstacle:
      container: container
      kind: kind
      message: message
    preStopSeconds: 1
    throttling:
      limitMillicores: 1
      percent: 1
    unhandledSignal: unhandledsignal
  fault: Workload
  hasLastWords: true
  image: image
  labels:
    key: labels
  limits:
    key: 64Mi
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
  ranSeconds: 1
  reason: reason
  reasonCode: ContainerOOM
  requests:
    key: 64Mi
  restart: true
  retryable: "false"
  started: "2026-01-02T03:04:05Z"
  time: "2026-01-02T03:04:05Z"
  timeline:
  - time: "2026-01-02T03:04:05Z"
    what: what
---
apiVersion: epitaph.dev/v1alpha1
kind: NodeEpitaph
metadata:
  name: of-377a3b1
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
    denial: denial
    name: name
    namespace: namespace
    owner:
      apiVersion: apiversion
      kind: kind
      name: name
      uid: uid
    uid: uid
  possibleSuspects:
  - deaths: 1
    kind: kind
    name: name
    namespace: namespace
  proof: Userdata
  reason: reason
  reasonCode: ContainerOOM
  removedBy: removedby
  returned: "2026-01-02T03:04:05Z"
  signature: signature
  suspects:
  - deaths: 1
    kind: kind
    name: name
    namespace: namespace
  systemUUID: systemuuid
  task: task
  time: "2026-01-02T03:04:05Z"
---
apiVersion: epitaph.dev/v1alpha1
kind: PodLastWords
metadata:
  name: of-377a3b1
  namespace: default
words:
  container: container
  log:
  - log
  message:
  - message
  run: run
