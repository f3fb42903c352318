# A Job that fails at once on a death that no retry can help, and otherwise retries.
apiVersion: batch/v1
kind: Job
metadata:
  name: example
spec:
  backoffLimit: 3
  podFailurePolicy:
    # The first rule that matches wins.
    rules:
      - action: Ignore
        onPodConditions:
          - {type: epitaph.dev/Retryable, status: "True"}
      - action: FailJob
        onPodConditions:
          - {type: epitaph.dev/Retryable, status: "False"}
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
