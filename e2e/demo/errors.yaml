# A real exception and a hang, for `make demo`.
apiVersion: v1
kind: Pod
metadata:
  name: exception
spec:
  nodeName: node1
  restartPolicy: Never
  containers:
    - name: main
      image: lab.local/runtimes:1
      command:
        - python3
        - -c
        - |
          def load(row):
              return row["customer"]

          try:
              load({"id": 7})
          except KeyError as error:
              raise RuntimeError("the export failed") from error
---
apiVersion: v1
kind: Pod
metadata:
  name: hang
spec:
  nodeName: node1
  restartPolicy: Never
  activeDeadlineSeconds: 150
  terminationGracePeriodSeconds: 2
  containers:
    - name: main
      image: lab.local/busybox:1
      command: [sh, -c, "echo waiting for rows; mkfifo /tmp/rows; cat /tmp/rows; exit"]
