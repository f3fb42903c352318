# Two pods whose exit says little, for `make demo`.
apiVersion: v1
kind: Pod
metadata:
  name: shm
spec:
  nodeName: node1
  restartPolicy: Never
  containers:
    - name: main
      image: lab.local/busybox:1
      command: [sh, -c, "dd if=/dev/zero of=/dev/shm/batch bs=1M count=80"]
---
apiVersion: v1
kind: Pod
metadata:
  name: leak
spec:
  nodeName: node1
  restartPolicy: Never
  containers:
    - name: main
      image: lab.local/busybox:1
      command:
        - awk
        - 'BEGIN { for (n = 1; ; n++) { kept[n] = sprintf("%1000000s", n); system("sleep 2.5") } }'
      resources:
        limits: {memory: 48Mi}
