# For clients of the gRPC Watch. A RoleBinding allows one namespace's pods, and a ClusterRoleBinding allows everything.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "epitaph.name" . }}-watcher
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
rules:
  - apiGroups: [epitaph.dev]
    resources: [podepitaphs, nodeepitaphs]
    verbs: [get, list, watch]
---
# Anyone with the view role in a namespace may read its PodEpitaphs. That role reads logs, so it also gets the last words.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "epitaph.name" . }}-view
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [epitaph.dev]
    resources: [podepitaphs, podlastwords]
    verbs: [get, list, watch]
