# Generated from deploy/chart by make generate. Do not edit.
# For clients of the gRPC Watch. A RoleBinding allows one namespace's pods, and a ClusterRoleBinding allows everything.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: epitaph-watcher
  labels:
    app.kubernetes.io/name: epitaph
rules:
  - apiGroups: [epitaph.dev]
    resources: [podepitaphs, nodeepitaphs]
    verbs: [get, list, watch]
---
# Anyone with the view role in a namespace may read its PodEpitaphs. That role reads logs, so it also gets the last words.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: epitaph-view
  labels:
    app.kubernetes.io/name: epitaph
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [epitaph.dev]
    resources: [podepitaphs, podlastwords]
    verbs: [get, list, watch]
