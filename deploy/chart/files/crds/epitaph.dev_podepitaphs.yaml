---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: podepitaphs.epitaph.dev
spec:
  group: epitaph.dev
  names:
    categories:
    - epitaph
    kind: PodEpitaph
    listKind: PodEpitaphList
    plural: podepitaphs
    shortNames:
    - pep
    singular: podepitaph
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .record.podName
      name: Pod
      type: string
    - jsonPath: .record.reasonCode
      name: Code
      type: string
    - jsonPath: .record.fault
      name: Fault
      type: string
    - jsonPath: .record.retryable
      name: Retryable
      type: string
    - jsonPath: .record.owner.name
      name: Owner
      type: string
    - jsonPath: .record.nodeName
      name: Node
      type: string
    - jsonPath: .record.time
      name: Age
      type: date
    - jsonPath: .record.reason
      name: Reason
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: PodEpitaph records a pod's abnormal end, or its latest restart,
          and outlives the pod.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          record:
            description: PodRecord is what is known of a pod's death.
            properties:
              advice:
                description: What to change. Older records lack this.
                type: string
              began:
                description: When its end began, by the aggregator's clock. For a
                  follower, that is when it lost its peer.
                format: date-time
                type: string
              caller:
                type: string
              containers:
                items:
                  description: ContainerRecord is how a container ended last, and
                    before that.
                  properties:
                    attempts:
                      description: The last five runs, oldest first.
                      items:
                        description: Attempt is one run of a container.
                        properties:
                          exitCode:
                            format: int32
                            type: integer
                          finished:
                            format: date-time
                            type: string
                          id:
                            description: The beginning of the runtime's ID.
                            type: string
                          number:
                            description: 1 for the container's first run. Older records
                              lack this.
                            format: int32
                            type: integer
                          reasonCode:
                            description: For a run that a verdict was about.
                            type: string
                          signal:
                            type: string
                        required:
                        - id
                        type: object
                      type: array
                    exitCode:
                      description: The kernel's where the agent saw the exit. Absent
                        where the kubelet made one up.
                      format: int32
                      type: integer
                    name:
                      type: string
                    restarts:
                      format: int32
                      type: integer
                    signal:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              controller:
                description: The pod's own controller, where that is not the top-level
                  owner.
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  uid:
                    description: |-
                      UID is a type that holds unique ID values, including UUIDs.  Because we
                      don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                      intent and helps make sure that UIDs and names do not get conflated.
                    type: string
                required:
                - apiVersion
                - kind
                - name
                - uid
                type: object
              counted:
                description: How far the count of restarts has got. Older records
                  lack this.
                properties:
                  restarts:
                    description: The restarts of each container that the record has
                      seen, in the order of the spec, init containers first.
                    items:
                      format: int32
                      type: integer
                    type: array
                  routine:
                    description: How many of those that came after the record was
                      made were no death of their own.
                    format: int32
                    type: integer
                type: object
              culprit:
                description: Another pod that caused the end.
                properties:
                  podName:
                    type: string
                  podNamespace:
                    description: These two are only for a pod in the same namespace,
                      unless the aggregator has --name-neighbors.
                    type: string
                  podUID:
                    description: |-
                      UID is a type that holds unique ID values, including UUIDs.  Because we
                      don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                      intent and helps make sure that UIDs and names do not get conflated.
                    type: string
                required:
                - podUID
                type: object
              earlier:
                description: The pod's other restarts, by cause.
                items:
                  description: Tally counts deaths of one cause.
                  properties:
                    beforeRecord:
                      description: Whether they are restarts from before the pod had
                        this record, known only from the kubelet's count.
                      type: boolean
                    container:
                      description: For those, which container's they are, from 1,
                        in the order of "counted".
                      format: int32
                      type: integer
                    count:
                      format: int32
                      type: integer
                    fault:
                      description: Fault says whose fault a death was.
                      type: string
                    last:
                      format: date-time
                      type: string
                    ranSeconds:
                      description: The sum for those whose length is known.
                      format: int64
                      type: integer
                    reasonCode:
                      description: ReasonCode names a cause of death. Later releases
                        add codes.
                      type: string
                    requests:
                      additionalProperties:
                        anyOf:
                        - type: integer
                        - type: string
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      description: ResourceList is a set of (resource name, quantity)
                        pairs.
                      type: object
                    times:
                      description: |-
                        When they happened, oldest first, in seconds: AGO/RAN for one death, and AGO/RAN/COUNT/LENGTH for some within a span of
                        time. AGO is the time before "last". A tally without this is of one day, in UTC.
                      type: string
                  required:
                  - count
                  - fault
                  - last
                  - reasonCode
                  type: object
                type: array
              end:
                description: How the pod ended, where it was deleted or evicted in
                  a crash loop. The rest of the record is then about the loop.
                properties:
                  caller:
                    type: string
                  evidence:
                    description: Evidence says what a verdict could draw on.
                    type: string
                  fault:
                    description: Fault says whose fault a death was.
                    type: string
                  ranSeconds:
                    format: int64
                    type: integer
                  reason:
                    type: string
                  reasonCode:
                    description: ReasonCode names a cause of death. Later releases
                      add codes.
                    type: string
                  requests:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: ResourceList is a set of (resource name, quantity)
                      pairs.
                    type: object
                  retryable:
                    description: Retryable says whether the cause lay outside the
                      pod, so that the same spec may succeed.
                    type: string
                  time:
                    format: date-time
                    type: string
                required:
                - caller
                - fault
                - reason
                - reasonCode
                - retryable
                - time
                type: object
              evidence:
                description: |-
                  APIOnly where the verdict lacked an agent's evidence, so that evidence which comes late may replace it. Otherwise
                  Complete. Older records have neither.
                type: string
              exceeded:
                description: The limit of its own that it died of, for memory or storage.
                properties:
                  container:
                    type: string
                  init:
                    description: Whether the container is an init container.
                    type: boolean
                  limitBytes:
                    format: int64
                    type: integer
                  requestBytes:
                    format: int64
                    type: integer
                  resource:
                    description: memory or ephemeral-storage.
                    type: string
                  tryBytes:
                    description: The size to try next. Absent where a larger one would
                      not help.
                    format: int64
                    type: integer
                  volume:
                    type: string
                required:
                - limitBytes
                - resource
                type: object
              facts:
                description: Facts are the details behind a verdict's sentence. Each
                  is present only where it bears on the death.
                properties:
                  activity:
                    description: Activity is what a container was doing at some time.
                      In Facts, that is when it was asked to stop.
                    properties:
                      millicores:
                        format: int64
                        type: integer
                      process:
                        type: string
                      seconds:
                        description: How long it had been idle or thrashing, or the
                          time that its use of the CPU is averaged over.
                        format: int64
                        type: integer
                      silentSeconds:
                        description: How long it had not written to its log. Absent
                          where that is not known.
                        format: int64
                        type: integer
                      stalledPercent:
                        description: For Thrashing, the share of the time in which
                          all of its threads waited for memory.
                        format: int64
                        type: integer
                      state:
                        description: Idle, Busy or Thrashing.
                        type: string
                      uninterruptible:
                        description: That wait was an uninterruptible sleep. It may
                          then have no kind.
                        type: boolean
                      waitsIn:
                        description: Filesystem, FileLock, Connection, Pipe, Input,
                          Thread, Timer or Child, and the process that waited so.
                        type: string
                    type: object
                  bystander:
                    description: Bystander is another process or container of the
                      pod that crashed or ran out of memory first.
                    properties:
                      container:
                        type: string
                      end:
                        description: A signal's name, or OOM.
                        type: string
                      millisecondsBefore:
                        format: int64
                        type: integer
                      process:
                        description: For a process beside the container's main one.
                        type: string
                    type: object
                  connection:
                    description: FailedConnection is the last TCP connection that
                      failed before a container's end, where none to that port then
                      succeeded.
                    properties:
                      kind:
                        description: Refused, TimedOut, Unreachable, Reset, or Closed
                          by the peer.
                        type: string
                      millisecondsBefore:
                        format: int64
                        type: integer
                      peer:
                        description: The address and port that the program asked for.
                        type: string
                    type: object
                  crash:
                    description: CrashSite is the instruction at which a process crashed.
                    properties:
                      file:
                        description: The executable or library, without its folder.
                        type: string
                      offset:
                        description: From the beginning of that file.
                        format: int64
                        type: integer
                      symbol:
                        type: string
                    type: object
                  dependency:
                    description: The death of another owner's pod, to which this one
                      had a connection.
                    properties:
                      fingerprint:
                        type: string
                      index:
                        description: Its index or rank.
                        type: string
                      podName:
                        type: string
                      podUid:
                        type: string
                      reasonCode:
                        type: string
                      through:
                        description: The follower to which the connection was lost,
                          where that was not this pod.
                        type: string
                    type: object
                  error:
                    description: LoggedError is the error in a container's last words,
                      without any of their text.
                    properties:
                      class:
                        description: Such as NameNotResolved or UnhandledException.
                          Later releases add classes.
                        type: string
                      fingerprint:
                        description: The same for the same error in another run. Absent
                          for NoOutput.
                        type: string
                      millisecondsBefore:
                        format: int64
                        type: integer
                      runtime:
                        description: 'For HeapExhausted: JVM, Node or .NET.'
                        type: string
                    type: object
                  follows:
                    description: The first failure in the pod's group, which this
                      one only followed.
                    properties:
                      fingerprint:
                        type: string
                      index:
                        description: Its index or rank.
                        type: string
                      podName:
                        type: string
                      podUid:
                        type: string
                      reasonCode:
                        type: string
                      through:
                        description: The follower to which the connection was lost,
                          where that was not this pod.
                        type: string
                    type: object
                  heap:
                    description: Heap is a runtime's, beside its container's memory
                      limit.
                    properties:
                      limitBytes:
                        format: int64
                        type: integer
                      maxBytes:
                        description: The size that the container's command or environment
                          sets, and the share of the limit where it is set as that.
                        format: int64
                        type: integer
                      maxPercent:
                        format: int64
                        type: integer
                      runtime:
                        description: JVM, Node or .NET.
                        type: string
                    type: object
                  limit:
                    description: LimitHit is the last limit that a container ran into,
                      shortly before it failed.
                    properties:
                      has:
                        description: The node's architecture.
                        type: string
                      kind:
                        description: Such as NoSpace or OpenFiles. Later releases
                          add kinds.
                        type: string
                      limit:
                        description: In bytes, files, processes or seconds. Absent
                          where it is not known.
                        format: int64
                        type: integer
                      main:
                        description: Whether that was the container's main process.
                        type: boolean
                      millisecondsBefore:
                        format: int64
                        type: integer
                      mount:
                        description: Mount is a filesystem that a pod uses.
                        properties:
                          kind:
                            description: shm, emptyDir, volume, or node for one of
                              the node's own.
                            type: string
                          name:
                            description: An emptyDir's name, a persistent volume's,
                              or the node's mount point.
                            type: string
                          usedBytes:
                            format: int64
                            type: integer
                        type: object
                      needs:
                        description: That program's architecture or interpreter.
                        type: string
                      process:
                        type: string
                      subject:
                        description: The read-only mount's path, the forbidden system
                          call, the port, or the program that could not be executed.
                        type: string
                    type: object
                  listening:
                    description: The addresses and TCP ports that the container listened
                      on when it was asked to stop, at most 8.
                    items:
                      type: string
                    type: array
                  memory:
                    description: MemoryUse is the story of an OOM kill. No figure
                      counts the page cache.
                    properties:
                      byExec:
                        description: Whether an exec, a probe or a hook had started
                          the process that the kernel chose.
                        type: boolean
                      earlierImage:
                        description: The image of its owner's last healthy pod. Only
                          older records have this.
                        type: string
                      earlierLimitBytes:
                        description: A higher limit that the container had before
                          a resize.
                        format: int64
                        type: integer
                      files:
                        items:
                          description: Mount is a filesystem that a pod uses.
                          properties:
                            kind:
                              description: shm, emptyDir, volume, or node for one
                                of the node's own.
                              type: string
                            name:
                              description: An emptyDir's name, a persistent volume's,
                                or the node's mount point.
                              type: string
                            usedBytes:
                              format: int64
                              type: integer
                          type: object
                        type: array
                      growthBytesPerMinute:
                        format: int64
                        type: integer
                      kernelBytes:
                        format: int64
                        type: integer
                      limitBytes:
                        format: int64
                        type: integer
                      processBytes:
                        description: 'What held the memory: processes, the kernel
                          on their behalf, and files.'
                        format: int64
                        type: integer
                      samples:
                        description: The most bytes in use in each step of the container's
                          life, oldest first, at most 32.
                        items:
                          format: int64
                          type: integer
                        type: array
                      shape:
                        description: Leak, Spike or TooSmall. Absent where the samples
                          fit none of these.
                        type: string
                      stepSeconds:
                        format: int64
                        type: integer
                      suggestedLimitBytes:
                        description: Absent where a higher limit would not help, or
                          nothing shows how much is needed.
                        format: int64
                        type: integer
                      usualBytes:
                        description: Before a spike, or while it ran close to its
                          limit.
                        format: int64
                        type: integer
                    type: object
                  nodeFault:
                    description: NodeFault is trouble in the kernel's log, shortly
                      before a container failed.
                    properties:
                      cause:
                        description: gpu-fault, io-error, conntrack-full or machine-check.
                        type: string
                      device:
                        type: string
                      kind:
                        description: Such as xid-79 or timeout.
                        type: string
                      millisecondsBefore:
                        format: int64
                        type: integer
                      tie:
                        description: 'What ties it to this pod: process, volume or
                          packets. Absent where it only coincided.'
                        type: string
                    type: object
                  obstacle:
                    description: Obstacle is what kept a pod from running.
                    properties:
                      container:
                        type: string
                      kind:
                        description: Scheduling, Image, Secret, ConfigMap, Config,
                          Mount, Sandbox, Device, MemoryLimit or Creation.
                        type: string
                      message:
                        description: The scheduler's or the kubelet's words. For MemoryLimit,
                          the limit.
                        type: string
                    type: object
                  preStopSeconds:
                    description: The grace period, where the preStop hook used it
                      up.
                    format: int64
                    type: integer
                  shutdown:
                    description: What it did between the signal to stop and its kill.
                    properties:
                      millicores:
                        format: int64
                        type: integer
                      process:
                        type: string
                      seconds:
                        description: How long it had been idle or thrashing, or the
                          time that its use of the CPU is averaged over.
                        format: int64
                        type: integer
                      silentSeconds:
                        description: How long it had not written to its log. Absent
                          where that is not known.
                        format: int64
                        type: integer
                      stalledPercent:
                        description: For Thrashing, the share of the time in which
                          all of its threads waited for memory.
                        format: int64
                        type: integer
                      state:
                        description: Idle, Busy or Thrashing.
                        type: string
                      uninterruptible:
                        description: That wait was an uninterruptible sleep. It may
                          then have no kind.
                        type: boolean
                      waitsIn:
                        description: Filesystem, FileLock, Connection, Pipe, Input,
                          Thread, Timer or Child, and the process that waited so.
                        type: string
                    type: object
                  throttling:
                    description: Throttling is what a CPU limit did to a container
                      in its last two minutes.
                    properties:
                      limitMillicores:
                        format: int64
                        type: integer
                      percent:
                        description: The share of its scheduling periods in which
                          it was throttled.
                        format: int64
                        type: integer
                    type: object
                  unhandledSignal:
                    description: The signal to stop, where the main process had no
                      handler for it and so had to be killed.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              fault:
                description: Fault says whose fault a death was.
                type: string
              hasLastWords:
                description: Whether there is a PodLastWords of the same name.
                type: boolean
              ignoredByJob:
                description: Whether the podFailurePolicy of its Job ignores this
                  failure.
                type: boolean
              image:
                description: The image of the container that the verdict is about,
                  or else of the first.
                type: string
              index:
                description: Its index or rank among its owner's pods.
                type: string
              labels:
                additionalProperties:
                  type: string
                description: Those of the pod's labels that --record-labels names.
                type: object
              limits:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: ResourceList is a set of (resource name, quantity) pairs.
                type: object
              nodeName:
                type: string
              owner:
                description: 'The top-level one: a Deployment and not its ReplicaSet,
                  a CronJob and not its Job.'
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  uid:
                    description: |-
                      UID is a type that holds unique ID values, including UUIDs.  Because we
                      don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                      intent and helps make sure that UIDs and names do not get conflated.
                    type: string
                required:
                - apiVersion
                - kind
                - name
                - uid
                type: object
              peaks:
                description: The most that it was seen to store, where it passed a
                  limit or its node ran short.
                items:
                  description: Peak is the largest size of an emptyDir or, with no
                    volume named, of all that a pod stored.
                  properties:
                    bytes:
                      format: int64
                      type: integer
                    volume:
                      type: string
                  required:
                  - bytes
                  type: object
                type: array
              podName:
                type: string
              podUID:
                description: |-
                  UID is a type that holds unique ID values, including UUIDs.  Because we
                  don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                  intent and helps make sure that UIDs and names do not get conflated.
                type: string
              ranSeconds:
                description: 'How long it had run: the pod or, once there has been
                  a restart, the container.'
                format: int64
                type: integer
              reason:
                type: string
              reasonCode:
                description: ReasonCode names a cause of death. Later releases add
                  codes.
                type: string
              requests:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: 'CPU, memory and devices: the container''s for a restart,
                  and otherwise the whole pod''s.'
                type: object
              restart:
                description: Whether the verdict is on a container's restart, in a
                  pod that had not ended.
                type: boolean
              retryable:
                description: Retryable says whether the cause lay outside the pod,
                  so that the same spec may succeed.
                type: string
              revision:
                description: The revision of its StatefulSet or DaemonSet.
                type: string
              started:
                description: When its kubelet took the pod on. Older records lack
                  this.
                format: date-time
                type: string
              step:
                description: The same for each try of one step of an Argo workflow.
                type: string
              time:
                description: When it ended.
                format: date-time
                type: string
              timeline:
                description: The evidence, oldest first.
                items:
                  description: Moment is one piece of evidence.
                  properties:
                    time:
                      format: date-time
                      type: string
                    what:
                      type: string
                  required:
                  - time
                  - what
                  type: object
                type: array
            required:
            - caller
            - fault
            - nodeName
            - podName
            - podUID
            - reason
            - reasonCode
            - retryable
            - time
            type: object
          trimmed:
            description: The deaths of earlier pods of the same owner, whose records
              were trimmed.
            properties:
              absorbed:
                description: The IDs of other records' "trimmed" that are counted
                  here. Those records may have yet to be deleted.
                items:
                  type: string
                type: array
              deaths:
                items:
                  description: Tally counts deaths of one cause.
                  properties:
                    beforeRecord:
                      description: Whether they are restarts from before the pod had
                        this record, known only from the kubelet's count.
                      type: boolean
                    container:
                      description: For those, which container's they are, from 1,
                        in the order of "counted".
                      format: int32
                      type: integer
                    count:
                      format: int32
                      type: integer
                    fault:
                      description: Fault says whose fault a death was.
                      type: string
                    last:
                      format: date-time
                      type: string
                    ranSeconds:
                      description: The sum for those whose length is known.
                      format: int64
                      type: integer
                    reasonCode:
                      description: ReasonCode names a cause of death. Later releases
                        add codes.
                      type: string
                    requests:
                      additionalProperties:
                        anyOf:
                        - type: integer
                        - type: string
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      description: ResourceList is a set of (resource name, quantity)
                        pairs.
                      type: object
                    times:
                      description: |-
                        When they happened, oldest first, in seconds: AGO/RAN for one death, and AGO/RAN/COUNT/LENGTH for some within a span of
                        time. AGO is the time before "last". A tally without this is of one day, in UTC.
                      type: string
                  required:
                  - count
                  - fault
                  - last
                  - reasonCode
                  type: object
                type: array
              endedPods:
                description: Pods that have lately ended for good. All of their deaths
                  are counted here.
                items:
                  type: string
                type: array
              id:
                description: Differs for each value that this field has had.
                type: string
              mixedControllers:
                description: Whether they had other controllers, as a CronJob has
                  several Jobs.
                type: boolean
              mixedLabels:
                description: The labels in which they differed from this record.
                items:
                  type: string
                type: array
              pods:
                additionalProperties:
                  description: |-
                    Progress says how far a pod's life had got: first the number of its deaths that are of no one container, such as its end, and
                    then each container's restarts, as in Counted.
                  items:
                    format: int32
                    type: integer
                  type: array
                description: Pods that may get a record again, by a hash of their
                  UID, with how many of their deaths are counted.
                type: object
              records:
                description: How many records those were.
                format: int32
                type: integer
            required:
            - id
            - records
            type: object
            x-kubernetes-map-type: atomic
        required:
        - record
        type: object
    selectableFields:
    - jsonPath: .record.podName
    - jsonPath: .record.podUID
    - jsonPath: .record.nodeName
    - jsonPath: .record.owner.kind
    - jsonPath: .record.owner.name
    - jsonPath: .record.reasonCode
    served: true
    storage: true
    subresources: {}
