{{/* epitaph.restrict takes away the rights that the mode does not need. */}}
{{- define "epitaph.restrict" }}
  {{- $mode := .root.Values.mode }}
  {{- if and (eq .object.kind "ClusterRole") (hasSuffix "epitaph-aggregator-actions" .object.metadata.name) }}
    {{- if eq $mode "observe" }}
      {{- $_ := set .object "rules" list }}
    {{- else if eq $mode "taint" }}
      {{- $_ := set (index .object.rules 1) "verbs" (list "patch") }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* epitaph.flags lists, as JSON, the flags that the mode and the components add to a program. */}}
{{- define "epitaph.flags" }}
  {{- $values := .root.Values }}
  {{- $byComponent := dict
    "agent" (dict
      "no-last-words" "--last-words=false"
      "aks" "--kubelet-ca=/etc/kubernetes/certs/kubeletserver.crt"
      "k3s" "--kubelet-ca=/var/lib/rancher/k3s/agent/server-ca.crt")
    "aggregator" (dict
      "no-last-words" "--last-words=false"
      "adapt-retries" "--adapt-retries"
      "end-back-off" "--end-back-off"
      "evict-culprits" "--evict-culprits"
      "name-callers" "--name-callers"
      "remedy-dry-run" "--remedy-dry-run"
      "restore-nodes" "--restore-nodes")
    "notifier" dict }}
  {{- $flags := list }}
  {{- if and (eq .program "aggregator") (eq $values.mode "observe") }}
    {{- $flags = append $flags "--remedy-dry-run" }}
  {{- end }}
  {{- range $component, $flag := get $byComponent .program }}
    {{- if get $values.components $component }}
      {{- $flags = append $flags $flag }}
    {{- end }}
  {{- end }}
  {{- if and (eq .program "aggregator") $values.clusterName }}
    {{- $flags = append $flags (print "--cluster-name=" $values.clusterName) }}
  {{- end }}
  {{- toJson $flags }}
{{- end }}

{{/* epitaph.configure applies the values to a DaemonSet or a Deployment. */}}
{{- define "epitaph.configure" }}
  {{- $values := .root.Values }}
  {{- $template := .object.spec.template }}
  {{- $pod := $template.spec }}
  {{- $container := first $pod.containers }}
  {{- $own := get $values $container.name }}

  {{- $tag := default .root.Chart.AppVersion $values.image.tag | toString }}
  {{- $_ := set $container "image" (printf "%s:%s" $values.image.repository $tag) }}
  {{- range $values.image.pullSecrets }}
    {{- $_ := set $pod "imagePullSecrets" (append (default list $pod.imagePullSecrets) (dict "name" .)) }}
  {{- end }}

  {{- $onPanic := print "--on-panic=" (replace "observe" "annotate" $values.mode) }}
  {{- $args := toJson $container.args | replace "--on-panic=delete" $onPanic | fromJsonArray }}
  {{- $flags := include "epitaph.flags" (dict "program" $container.name "root" .root) | fromJsonArray }}
  {{- $_ := set $container "args" (concat $args $flags $own.args) }}

  {{- $_ := mergeOverwrite $container.resources $own.resources }}
  {{- $_ := mergeOverwrite $pod.nodeSelector $own.nodeSelector }}
  {{- $_ := set $pod "tolerations" (concat $pod.tolerations $own.tolerations) }}
  {{- $_ := merge $template.metadata.labels $own.podLabels }}
  {{- $_ := merge $template.metadata.annotations $own.podAnnotations }}

  {{- if and $values.components.kind (eq $container.name "aggregator") }}
    {{- $_ := set .object.spec "replicas" 1 }}
  {{- end }}
  {{- if and $values.components.openshift (ne $container.name "agent") }}
    {{- $_ := set $pod "securityContext" (omit $pod.securityContext "runAsUser" "runAsGroup") }}
  {{- end }}
  {{- if and $values.components.eks (eq $container.name "agent") }}
    {{- $notFargate := dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate") }}
    {{- $required := dict "nodeSelectorTerms" (list (dict "matchExpressions" (list $notFargate))) }}
    {{- $_ := set $pod "affinity" (dict "nodeAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" $required)) }}
  {{- end }}
{{- end }}
