spec:
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  volumes:
    - {name: work, emptyDir: {sizeLimit: 1Gi}}
    - {name: config, configMap: {name: shop}}
    - name: kube-api-access-x7k2p
      projected:
        sources:
          - serviceAccountToken: {path: token, expirationSeconds: 3607}
          - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
          - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
  containers:
    - name: main
      env: &env
        - {name: LOG_LEVEL, value: info}
        - {name: DATABASE, value: "postgres://shop.storefront.svc/shop"}
        - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector.telemetry.svc:4317"}
        - {name: JAVA_TOOL_OPTIONS, value: "-XX:MaxRAMPercentage=75 -XX:+ExitOnOutOfMemoryError"}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: API_KEY, valueFrom: {secretKeyRef: {name: shop, key: api-key}}}
      resources: &resources {requests: {cpu: 250m, memory: 512Mi, ephemeral-storage: 1Gi}, limits: {memory: 1Gi}}
      livenessProbe: &probe {httpGet: {path: /healthz, port: 8080}}
      readinessProbe: *probe
      volumeMounts: &mounts
        - {name: work, mountPath: /work}
        - {name: config, mountPath: /etc/shop}
        - {name: kube-api-access-x7k2p, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
    - name: proxy
      image: registry.example/mesh/proxy:1.24.3
      env: *env
      resources: *resources
      livenessProbe: *probe
      readinessProbe: *probe
      volumeMounts: *mounts
status:
  phase: Running
  qosClass: Burstable
  conditions:
    - {type: PodReadyToStartContainers, status: "True"}
    - {type: Initialized, status: "True"}
    - {type: Ready, status: "True"}
    - {type: ContainersReady, status: "True"}
    - {type: PodScheduled, status: "True"}
