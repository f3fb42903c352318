# The references that kustomize does not know by itself, and must follow when it adds a namePrefix or a nameSuffix.
nameReference:
  - kind: ValidatingAdmissionPolicy
    fieldSpecs:
      - {kind: ValidatingAdmissionPolicyBinding, path: spec/policyName}
  - kind: Service
    fieldSpecs:
      - {path: spec/template/metadata/annotations/epitaph.dev\/service}
      # The aggregators' Lease has their Service's name.
      - {kind: Role, path: rules/resourceNames}
  - kind: ServiceAccount
    fieldSpecs:
      - {kind: Role, path: rules/resourceNames}
  - kind: ValidatingWebhookConfiguration
    fieldSpecs:
      - {kind: ClusterRole, path: rules/resourceNames}
  - kind: MutatingWebhookConfiguration
    fieldSpecs:
      - {kind: ClusterRole, path: rules/resourceNames}
