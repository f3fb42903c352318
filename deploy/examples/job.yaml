# A Job whose pod failures count against backoffLimit unless the cause was outside the pod.
apiVersion: batch/v1
kind: Job
metadata:
  name: example
spec:
  backoffLimit: 0
  podFailurePolicy:
    # The first rule that matches wins.
    rules:
      # The pod exceeded its own limit, or filled the node. Its eviction may also set DisruptionTarget, which would
      # otherwise match the next rule and retry it forever.
      - action: Count
        onPodConditions:
          - {type: epitaph.dev/Retryable, status: "False"}
      - action: Ignore
        onPodConditions:
          - {type: epitaph.dev/Retryable, status: "True"}
          - {type: DisruptionTarget, status: "True"}
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
