---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: podlastwords.epitaph.dev
spec:
  group: epitaph.dev
  names:
    kind: PodLastWords
    listKind: PodLastWordsList
    plural: podlastwords
    shortNames:
    - plw
    singular: podlastword
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .words.container
      name: Container
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          PodLastWords is what a container said last. It has its PodEpitaph's name, and goes when that does. It is a resource of its
          own so that only those who may read the namespace's logs can read it.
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
          words:
            description: LastWords are escaped, and have tokens, keys and passwords
              masked.
            properties:
              container:
                type: string
              headline:
                description: The line that says why it failed, and in brackets the
                  program's own frame.
                type: string
              log:
                description: The end of the log, and the lines of the error above
                  that.
                items:
                  type: string
                type: array
              message:
                description: The lines of the termination message.
                items:
                  type: string
                type: array
              millisecondsBefore:
                description: How long before the container's end each line of the
                  log was written.
                items:
                  format: int64
                  type: integer
                type: array
              run:
                description: The beginning of the runtime's ID.
                type: string
            required:
            - container
            type: object
            x-kubernetes-map-type: atomic
        required:
        - words
        type: object
    served: true
    storage: true
    subresources: {}
