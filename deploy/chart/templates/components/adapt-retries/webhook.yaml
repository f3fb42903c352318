{{- if index .Values.components "adapt-retries" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "epitaph.name" . }}-adapt-retries
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
webhooks:
  - name: adapt-retries.epitaph.dev
    # The leading aggregator adds caBundle and service.path.
    clientConfig:
      service: {namespace: {{ .Release.Namespace | quote }}, name: {{ include "epitaph.name" . }}-adapt-retries, port: 9474}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: 1
    sideEffects: NoneOnDryRun
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: "*"}
    # It sees, and can change, only the pods that have one of its keys or a near miss of one.
    matchConditions:
      - name: asks
        expression: >-
          [object.metadata.?labels.orValue({}), object.metadata.?annotations.orValue({})].exists(marks,
          marks.exists(key, key.matches('(?i)^epitaph[^/]*/(adapt[^e]|adapt$|max.?(mem|stor))')))
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "epitaph.name" . }}-adapt-retries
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
  name: {{ include "epitaph.name" . }}-adapt-retries
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
rules:
  # A policy in deploy/base/admission.yaml limits the patch to the path and the authority.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ include "epitaph.name" . }}-adapt-retries]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [limitranges, resourcequotas]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "epitaph.name" . }}-adapt-retries
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "epitaph.name" . }}-adapt-retries}
subjects:
  - {kind: ServiceAccount, name: {{ include "epitaph.name" . }}-aggregator, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
