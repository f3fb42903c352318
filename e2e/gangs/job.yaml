# Two ranks of Open MPI, which add up a number again and again. The lab has no DNS and the image no ssh, so rank 0 asks the
# test for its peer's address and the number of steps, and starts Open MPI's daemon there through nc.
apiVersion: batch/v1
kind: Job
metadata: {name: NAME}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Count
        onPodConditions: [{type: epitaph.dev/Retryable, status: "False"}]
      - action: Ignore
        onPodConditions: [{type: epitaph.dev/Retryable, status: "True"}, {type: DisruptionTarget, status: "True"}]
  template:
    spec:
      restartPolicy: Never
      dnsPolicy: Default
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {job-name: NAME}}}
      containers:
        - name: main
          image: lab.local/mpi:1
          resources: {limits: {memory: 128Mi}}
          env:
            - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - name: PROGRAM
              value: |
                import os, sys, time
                from mpi4py import MPI
                for step in range(int(sys.argv[1])):
                    assert MPI.COMM_WORLD.allreduce(1) == 2
                    if step == 20:
                        open("/tmp/working", "w").close()
                    if os.path.exists("/tmp/grow"):
                        data = b"x" * (256 << 20)
                    time.sleep(0.1)
                open("/tmp/done", "w").close()
          command:
            - sh
            - -c
            - |
              trap 'exit 143' TERM
              echo "$PROGRAM" > /tmp/sum.py
              printf '#!/bin/sh\nhost=$1; shift\nuntil echo "$*" | nc "$host" 2222; do sleep 1; done\n' > /tmp/launch
              chmod +x /tmp/launch
              if [ "$JOB_COMPLETION_INDEX" = 1 ]; then
                nc -l -p 2222 -e sh &
                wait
                test -e /tmp/done
                exit
              fi
              until wget -qO /tmp/plan http://10.77.0.1:8099/NAME; do sleep 1; done
              read -r peer steps < /tmp/plan
              orterun --allow-run-as-root --leave-session-attached --bind-to none --host "$IP,$peer" \
                --mca plm_rsh_agent /tmp/launch --mca pml ob1 --mca btl tcp,self --mca mpi_yield_when_idle 1 \
                --mca oob_tcp_keepalive_time 15 --mca oob_tcp_keepalive_intvl 3 --mca oob_tcp_keepalive_probes 3 \
                python3 /tmp/sum.py "$steps" &
              wait $!
