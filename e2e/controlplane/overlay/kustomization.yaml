resources: [../../../deploy/base]
components:
  - ../../../deploy/components/name-callers
  - ../../../deploy/components/restore-nodes
