# Generated from deploy/chart by make generate. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: epitaph-name-callers
  labels:
    app.kubernetes.io/name: epitaph
rules:
  # A policy in deploy/base/admission.yaml limits the patch to the path and the authority.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [epitaph-name-callers]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: epitaph-name-callers
  labels:
    app.kubernetes.io/name: epitaph
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: epitaph-name-callers}
subjects:
  - {kind: ServiceAccount, name: epitaph-aggregator, namespace: "epitaph-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: epitaph-name-callers
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
spec:
  selector:
    app.kubernetes.io/name: epitaph
    app.kubernetes.io/component: aggregator
  ports:
    - {name: webhook, port: 9474, targetPort: 9474, protocol: TCP}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: epitaph-name-callers
  labels:
    app.kubernetes.io/name: epitaph
webhooks:
  - name: name-callers.epitaph.dev
    # The leading aggregator adds caBundle and service.path.
    clientConfig:
      service: {namespace: "epitaph-system", name: epitaph-name-callers, port: 9474}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: 1
    sideEffects: NoneOnDryRun
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods, nodes], scope: "*"}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction], scope: "*"}
    # Most deletions need no call: the kubelet's last one of each pod, and those of pods that have finished.
    matchConditions:
      - name: no-dry-run
        expression: "!request.?dryRun.orValue(false)"
      - name: still-alive
        expression: >-
          oldObject == null ||
          !has(oldObject.metadata.deletionTimestamp) && !(oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed'])
      - name: not-epitaph
        expression: >-
          request.operation != 'DELETE' || !request.userInfo.username.matches('^system:serviceaccount:[^:]+:[^:]*epitaph-aggregator[^:]*$')
