# Lets a team run kubectl epitaph disk and watch for one namespace. Apply it there, with your own group. See docs/cli.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: epitaph-cli
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: epitaph-team
rules:
  - apiGroups: [epitaph.dev]
    resources: [podepitaphs]
    verbs: [watch]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [epitaph-cli]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: epitaph-team
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: epitaph-team}
subjects:
  - {kind: ServiceAccount, name: epitaph-cli}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: my-team}
