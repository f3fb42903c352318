{{/* epitaph.rename puts the prefix on each name in a manifest's text. The objects that no manifest makes keep theirs. */}}
{{- define "epitaph.rename" }}
  {{- $prefix := .root.Values.namePrefix }}
  {{- $text := regexReplaceAll "([ \\[])epitaph-" .text (printf "${1}%sepitaph-" $prefix) }}
  {{- range list "epitaph-ca" "epitaph-pause" "epitaph-receivers" "epitaph-retries" }}
    {{- $text = replace (print $prefix .) . $text }}
  {{- end }}
  {{- $text = replace "\n  name: epitaph\n" (printf "\n  name: %sepitaph\n" $prefix) $text }}
  {{- replace "runbook_url: docs/" (print "runbook_url: " .root.Values.docsURL) $text }}
{{- end }}

{{/* epitaph.place gives an object the release's namespace, and Epitaph's label. */}}
{{- define "epitaph.place" }}
  {{- $object := .object }}
  {{- $namespace := .root.Release.Namespace }}
  {{- if not (regexMatch "^(Cluster|CustomResource|Validating|Mutating)" $object.kind) }}
    {{- $_ := set $object.metadata "namespace" $namespace }}
  {{- end }}
  {{- range $object.subjects }}
    {{- $_ := set . "namespace" $namespace }}
  {{- end }}
  {{- range $object.webhooks }}
    {{- $_ := set .clientConfig.service "namespace" $namespace }}
  {{- end }}

  {{- $labelled := list }}
  {{- if eq $object.kind "Service" }}
    {{- $labelled = list $object.spec.selector }}
  {{- else if eq $object.kind "PodDisruptionBudget" }}
    {{- $labelled = list $object.spec.selector.matchLabels }}
  {{- else if has $object.kind (list "DaemonSet" "Deployment") }}
    {{- $labelled = list $object.spec.selector.matchLabels $object.spec.template.metadata.labels }}
  {{- end }}
  {{- $_ := set $object.metadata "labels" (default dict $object.metadata.labels) }}
  {{- range append $labelled $object.metadata.labels }}
    {{- $_ := set . "app.kubernetes.io/name" "epitaph" }}
  {{- end }}

  {{- /* Helm upgrades the CRDs, and an uninstall leaves them with the records. */}}
  {{- if eq $object.kind "CustomResourceDefinition" }}
    {{- $_ := set $object.metadata.annotations "helm.sh/resource-policy" "keep" }}
  {{- end }}
{{- end }}
