# Generated from deploy/chart by make generate. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: epitaph-restore-nodes
  labels:
    app.kubernetes.io/name: epitaph
rules:
  # A policy in deploy/base/admission.yaml limits the patch to the path and the authority.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [epitaph-restore-nodes]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: epitaph-restore-nodes
  labels:
    app.kubernetes.io/name: epitaph
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: epitaph-restore-nodes}
subjects:
  - {kind: ServiceAccount, name: epitaph-aggregator, namespace: "epitaph-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: epitaph-restore-nodes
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
kind: MutatingWebhookConfiguration
metadata:
  name: epitaph-restore-nodes
  labels:
    app.kubernetes.io/name: epitaph
webhooks:
  - name: restore-nodes.epitaph.dev
    # The leading aggregator adds caBundle and service.path.
    clientConfig:
      service: {namespace: "epitaph-system", name: epitaph-restore-nodes, port: 9474}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: None
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [nodes], scope: "*"}
