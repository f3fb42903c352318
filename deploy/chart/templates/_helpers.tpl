{{- define "epitaph.name" -}}
{{ .Values.namePrefix }}epitaph
{{- end }}

{{/* The labels of any object, with those in .more. No value replaces the two that selectors use. */}}
{{- define "epitaph.labels" -}}
{{- $given := merge (dict) (default dict .more) .Values.commonLabels }}
{{- toYaml (set (omit $given "app.kubernetes.io/component") "app.kubernetes.io/name" "epitaph") }}
{{- end }}

{{/* global.imageRegistry replaces the repository's own. As for Docker, that is a first part with a dot or a colon, or localhost. */}}
{{- define "epitaph.image" -}}
{{- $image := .Values.image }}
{{- $repository := $image.repository }}
{{- with .Values.global.imageRegistry }}
  {{- $repository = print (trimSuffix "/" .) "/" (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "") }}
{{- end }}
{{- $tag := default .Chart.AppVersion $image.tag }}
{{- $repository }}:{{ if kindIs "float64" $tag }}{{ int64 $tag }}{{ else }}{{ $tag }}{{ end }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "epitaph.pullSecrets" -}}
{{- range concat .Values.image.pullSecrets (default list .Values.global.imagePullSecrets) }}
- name: {{ if kindIs "map" . }}{{ .name | quote }}{{ else }}{{ . | quote }}{{ end }}
{{- end }}
{{- end }}

{{/* The API server refuses the default's rollingUpdate beside another type. */}}
{{- define "epitaph.strategy" -}}
{{- toYaml (ternary . (omit . "rollingUpdate") (eq .type "RollingUpdate")) }}
{{- end }}

{{/* Takes a program's values and the name of a variable. It is empty unless their env sets that. */}}
{{- define "epitaph.sets" -}}
{{- range (first .).env }}{{ if eq .name (last $) }}true{{ end }}{{ end }}
{{- end }}

{{/* OpenShift picks the user itself. */}}
{{- define "epitaph.podSecurityContext" -}}
{{- $context := default dict .own.podSecurityContext }}
{{- toYaml (ternary (omit $context "runAsUser" "runAsGroup") $context .Values.components.openshift) }}
{{- end }}

{{/* On EKS, each term also keeps the agent off Fargate, which runs no DaemonSets. */}}
{{- define "epitaph.agentAffinity" -}}
{{- $affinity := deepCopy (default dict .Values.agent.affinity) }}
{{- if .Values.components.eks }}
  {{- $notFargate := dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate") }}
  {{- $anyNode := dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" (list (dict))) }}
  {{- $affinity = merge $affinity (dict "nodeAffinity" $anyNode) }}
  {{- range $affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms }}
    {{- $_ := set . "matchExpressions" (append (default list .matchExpressions) $notFargate) }}
  {{- end }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}
