resources: [../../../deploy/base]
components: [../../../deploy/components/adapt-retries]
