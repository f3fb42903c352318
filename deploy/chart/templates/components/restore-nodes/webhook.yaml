{{- if index .Values.components "restore-nodes" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "epitaph.name" . }}-restore-nodes
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
webhooks:
  - name: restore-nodes.epitaph.dev
    # The leading aggregator adds caBundle and service.path.
    clientConfig:
      service: {namespace: {{ .Release.Namespace | quote }}, name: {{ include "epitaph.name" . }}-restore-nodes, port: 9474}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: None
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [nodes], scope: "*"}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "epitaph.name" . }}-restore-nodes
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
spec:
  selector:
    app.kubernetes.io/name: epitaph
    app.kubernetes.io/component: aggregator
  ports:
    - {name: webhook, port: 9474, targetPort: 9474, protocol: TCP}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "epitaph.name" . }}-restore-nodes
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
rules:
  # A policy in deploy/base/admission.yaml limits the patch to the path and the authority.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ include "epitaph.name" . }}-restore-nodes]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-restore-nodes
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "epitaph.name" . }}-restore-nodes}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-aggregator, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
