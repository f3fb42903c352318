---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: nodeepitaphs.epitaph.dev
spec:
  group: epitaph.dev
  names:
    categories:
    - epitaph
    kind: NodeEpitaph
    listKind: NodeEpitaphList
    plural: nodeepitaphs
    shortNames:
    - nep
    singular: nodeepitaph
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .record.nodeName
      name: Node
      type: string
    - jsonPath: .record.reasonCode
      name: Code
      type: string
    - jsonPath: .record.outcome
      name: Outcome
      type: string
    - jsonPath: .record.podCount
      name: Pods
      type: integer
    - jsonPath: .record.time
      name: Age
      type: date
    - jsonPath: .record.signature
      name: Signature
      priority: 1
      type: string
    - jsonPath: .record.reason
      name: Reason
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: NodeEpitaph records the death of a node, and outlives the Node.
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
            description: NodeRecord is what is known of a node's death.
            properties:
              acted:
                description: When Epitaph began to fail the pods. The budget counts
                  these.
                format: date-time
                type: string
              bootID:
                description: The boot that died.
                type: string
              cause:
                description: What the log says, as in the output of kubectl epitaph
                  kernel-log.
                type: string
              function:
                type: string
              inferred:
                description: There was no panic line, but an oops and then silence.
                type: boolean
              kernelLog:
                description: The last 32 KiB that the last gasp delivered, or that
                  pstore or kdump saved.
                type: string
              kernelRelease:
                type: string
              message:
                description: The text after "Kernel panic - not syncing:", or the
                  heading of the oops.
                type: string
              module:
                type: string
              nodeLabels:
                additionalProperties:
                  type: string
                description: The Node's labels and taints. A machine that registers
                  again lacks those that were added through the API.
                type: object
              nodeName:
                type: string
              nodeTaints:
                items:
                  description: |-
                    The node this Taint is attached to has the "effect" on
                    any pod that does not tolerate the Taint.
                  properties:
                    effect:
                      description: |-
                        Required. The effect of the taint on pods
                        that do not tolerate the taint.
                        Valid effects are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: Required. The taint key to be applied to a node.
                      type: string
                    timeAdded:
                      description: TimeAdded represents the time at which the taint
                        was added.
                      format: date-time
                      type: string
                    value:
                      description: The taint value corresponding to the taint key.
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              nodeUID:
                description: |-
                  UID is a type that holds unique ID values, including UUIDs.  Because we
                  don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                  intent and helps make sure that UIDs and names do not get conflated.
                type: string
              outcome:
                description: 'What was done: Pending, Deleted, Tainted, Annotated
                  or Cancelled.'
                type: string
              outcomeReason:
                description: Why that was done and not more.
                type: string
              podCount:
                description: How many there were.
                format: int32
                type: integer
              pods:
                description: The pods that had not finished, at most 1,000. One that
                  was made after the death is not among them.
                items:
                  description: LostPod is a pod that was on the node.
                  properties:
                    containers:
                      description: The first 12 digits of the ID of each container
                        that was running.
                      items:
                        type: string
                      type: array
                    controller:
                      description: Its controller, as Kind/name.
                      type: string
                    denial:
                      description: The API server's answer, where it refused to let
                        Epitaph fail or delete the pod.
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    owner:
                      description: The top-level one.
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
                    uid:
                      description: |-
                        UID is a type that holds unique ID values, including UUIDs.  Because we
                        don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                        intent and helps make sure that UIDs and names do not get conflated.
                      type: string
                  required:
                  - name
                  - namespace
                  - uid
                  type: object
                type: array
              possibleSuspects:
                description: Workloads that were at as many, but can run on so few
                  nodes that the cause may be those nodes. They are not blamed.
                items:
                  description: Suspect is a workload that may kill nodes.
                  properties:
                    deaths:
                      description: On how many of the nodes that died this way it
                        was running.
                      format: int32
                      type: integer
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                  required:
                  - deaths
                  - kind
                  - name
                  - namespace
                  type: object
                type: array
              proof:
                description: 'What showed that the kernel sent the panic line: Signature,
                  Userdata, SourcePort, Pstore, Kdump or None.'
                type: string
              reason:
                type: string
              reasonCode:
                description: ReasonCode names a cause of death. Later releases add
                  codes.
                type: string
              removedBy:
                description: Who deleted the Node, for NodeLost, where that is known.
                type: string
              returned:
                description: 'When the machine was seen again: as a new Node, or in
                  the same boot after all.'
                format: date-time
                type: string
              signature:
                description: The same for the same bug on different nodes, and "unexplained"
                  for a reboot without a log.
                type: string
              suspects:
                description: Workloads that were at so many deaths with this signature
                  that chance does not explain it.
                items:
                  description: Suspect is a workload that may kill nodes.
                  properties:
                    deaths:
                      description: On how many of the nodes that died this way it
                        was running.
                      format: int32
                      type: integer
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                  required:
                  - deaths
                  - kind
                  - name
                  - namespace
                  type: object
                type: array
              systemUUID:
                description: The machine's, as its kubelet reported it.
                type: string
              task:
                type: string
              time:
                description: When the last gasp arrived, or else when the node booted
                  again or its Node went.
                format: date-time
                type: string
            required:
            - bootID
            - nodeName
            - nodeUID
            - outcome
            - podCount
            - proof
            - reason
            - reasonCode
            - time
            type: object
        required:
        - record
        type: object
    selectableFields:
    - jsonPath: .record.nodeName
    - jsonPath: .record.signature
    served: true
    storage: true
    subresources: {}
