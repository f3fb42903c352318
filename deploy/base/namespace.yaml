apiVersion: v1
kind: Namespace
metadata:
  name: epitaph-system
  labels:
    # The agent is privileged, and both programs use the host's network.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
