# Generated from deploy/chart by make generate. Do not edit.
# RBAC cannot restrict fields, so these policies limit the aggregator to the fields that it writes. Without them, even
# a patch of a pod's status could change its labels, and so which Services and network policies select it.
# They match the service account in any namespace, and with any prefix or suffix.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: epitaph-aggregator-pods
  labels:
    app.kubernetes.io/name: epitaph
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status, pods/ephemeralcontainers, pods/resize], scope: "*"}
  matchConditions:
    - name: aggregator
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:[^:]*epitaph-aggregator[^:]*$')
  variables:
    - name: now
      expression: >-
        dyn(object)
    - name: was
      expression: >-
        dyn(oldObject)
    # The aggregator may set or remove epitaph.dev/only-node on its own pods, for their PodDisruptionBudget.
    - name: ownLabel
      expression: >-
        request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':' + variables.was.spec.?serviceAccountName.orValue('') &&
        [variables.now.metadata.?labels.orValue({}), variables.was.metadata.?labels.orValue({})].all(one, one.all(key,
        key == 'epitaph.dev/only-node' || variables.now.metadata.?labels[?key] == variables.was.metadata.?labels[?key]))
    # When it fails a pod of Argo Workflows, it also reports the containers as ended. Argo retries the step only then.
    - name: failsStep
      expression: >-
        variables.was.status.phase != 'Failed' && variables.now.status.phase == 'Failed' &&
        'workflows.argoproj.io/workflow' in variables.was.metadata.?labels.orValue({})
  validations:
    - message: Epitaph may not change a pod's spec
      expression: >-
        variables.now.spec == variables.was.spec
    - message: Epitaph may change no metadata but annotations
      expression: >-
        [variables.now.metadata, variables.was.metadata].all(one, one.all(key, key in ['annotations', 'managedFields', 'resourceVersion', 'generation'] ||
        key == 'labels' && variables.ownLabel ||
        key in variables.now.metadata && key in variables.was.metadata && variables.now.metadata[key] == variables.was.metadata[key]))
    - message: Epitaph may change only its own annotations
      expression: >-
        [variables.now.metadata.?annotations.orValue({}), variables.was.metadata.?annotations.orValue({})].all(one, one.all(key,
        key.matches('^(epitaph[.]dev/(pod-termination-|last-restart-)|pod[.]titus[.]netflix[.]com/pod-termination-)') ||
        variables.now.metadata.?annotations[?key] == variables.was.metadata.?annotations[?key]))
    - message: Epitaph may change only a pod's conditions, phase, reason and message
      expression: >-
        [variables.now.status, variables.was.status].all(one, one.all(key, key in ['conditions', 'phase', 'reason', 'message'] ||
        key == 'containerStatuses' && variables.failsStep ||
        key in variables.now.status && key in variables.was.status && variables.now.status[key] == variables.was.status[key]))
    - message: Epitaph may set no phase but Failed
      expression: >-
        variables.now.status.phase == variables.was.status.phase || variables.now.status.phase == 'Failed'
    - message: Epitaph may change no conditions but its own and DisruptionTarget
      expression: >-
        [variables.now.status.?conditions.orValue([]), variables.was.status.?conditions.orValue([])].all(one, one.all(c,
        c.type.startsWith('epitaph.dev/') || c.type == 'DisruptionTarget' ||
        c in variables.now.status.?conditions.orValue([]) && c in variables.was.status.?conditions.orValue([])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: epitaph-aggregator-nodes
  labels:
    app.kubernetes.io/name: epitaph
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status], scope: "*"}
  matchConditions:
    - name: aggregator
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:[^:]*epitaph-aggregator[^:]*$')
  variables:
    - name: now
      expression: >-
        dyn(object)
    - name: was
      expression: >-
        dyn(oldObject)
    # Only the component restore-nodes sets this taint, on a Node that is being created. The aggregator may then add labels, and remove it.
    - name: restoring
      expression: >-
        variables.was.spec.?taints.orValue([]).exists(t, t.key == 'epitaph.dev/restoring') &&
        variables.was.metadata.?labels.orValue({}).all(key, variables.now.metadata.?labels[?key] == variables.was.metadata.?labels[?key])
  validations:
    - message: Epitaph may change no metadata but annotations
      expression: >-
        [variables.now.metadata, variables.was.metadata].all(one, one.all(key, key in ['annotations', 'managedFields', 'resourceVersion', 'generation'] ||
        key == 'labels' && variables.restoring ||
        key in variables.now.metadata && key in variables.was.metadata && variables.now.metadata[key] == variables.was.metadata[key]))
    - message: Epitaph may change only its own annotations
      expression: >-
        [variables.now.metadata.?annotations.orValue({}), variables.was.metadata.?annotations.orValue({})].all(one, one.all(key,
        key.matches('^(epitaph[.]dev|node[.]titus[.]netflix[.]com)/node-termination-') ||
        variables.now.metadata.?annotations[?key] == variables.was.metadata.?annotations[?key]))
    - message: Epitaph may change nothing in a Node's spec but taints
      expression: >-
        [variables.now.spec, variables.was.spec].all(one, one.all(key, key == 'taints' ||
        key in variables.now.spec && key in variables.was.spec && variables.now.spec[key] == variables.was.spec[key]))
    - message: Epitaph may change only its own taints
      expression: >-
        [variables.now.spec.?taints.orValue([]), variables.was.spec.?taints.orValue([])].all(one, one.all(t,
        t.key == 'epitaph.dev/panicked' && t.effect == 'NoSchedule' ||
        t.key == 'epitaph.dev/restoring' && variables.restoring ||
        t.key == 'node.kubernetes.io/out-of-service' && t.?value.orValue('') == 'epitaph' ||
        t in variables.now.spec.?taints.orValue([]) && t in variables.was.spec.?taints.orValue([])))
    - message: Epitaph may change nothing in a Node's status but volumesInUse
      expression: >-
        [variables.now.status, variables.was.status].all(one, one.all(key, key == 'volumesInUse' ||
        key in variables.now.status && key in variables.was.status && variables.now.status[key] == variables.was.status[key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: epitaph-aggregator-state
  labels:
    app.kubernetes.io/name: epitaph
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets, configmaps], scope: "*"}
  matchConditions:
    - name: aggregator
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:[^:]*epitaph-aggregator[^:]*$')
  validations:
    - message: Epitaph may create no Secret and no ConfigMap but its authority and its count of free retries
      expression: >-
        request.resource.resource == 'secrets' ? object.metadata.name == 'epitaph-ca' && dyn(object).type == 'kubernetes.io/tls' :
        object.metadata.name in ['epitaph-ca', 'epitaph-retries']
---
# The components name-callers, restore-nodes and adapt-retries let the aggregator patch their webhook's configuration.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: epitaph-aggregator-webhooks
  labels:
    app.kubernetes.io/name: epitaph
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
        scope: "*"
  matchConditions:
    - name: aggregator
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:[^:]*epitaph-aggregator[^:]*$')
  variables:
    - name: now
      expression: >-
        dyn(object).webhooks[0]
    - name: was
      expression: >-
        dyn(oldObject).webhooks[0]
  validations:
    - message: Epitaph may change only a webhook's path and authority
      expression: >-
        size(dyn(object).webhooks) == 1 &&
        [variables.now, variables.was].all(one, one.all(key, key == 'clientConfig' ||
        key in variables.now && key in variables.was && variables.now[key] == variables.was[key])) &&
        ['namespace', 'name', 'port'].all(key, variables.now.clientConfig.?service[?key] == variables.was.clientConfig.?service[?key])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: epitaph-aggregator-pods
  labels:
    app.kubernetes.io/name: epitaph
spec:
  policyName: epitaph-aggregator-pods
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: epitaph-aggregator-nodes
  labels:
    app.kubernetes.io/name: epitaph
spec:
  policyName: epitaph-aggregator-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: epitaph-aggregator-state
  labels:
    app.kubernetes.io/name: epitaph
spec:
  policyName: epitaph-aggregator-state
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: epitaph-aggregator-webhooks
  labels:
    app.kubernetes.io/name: epitaph
spec:
  policyName: epitaph-aggregator-webhooks
  validationActions: [Deny]
