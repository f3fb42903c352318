{{- /*
The chart has no manifests of its own. It reads those of the base and the components, and does to them what kustomize
would. e2e/manifests holds the two results equal.
*/}}
{{- $components := .Values.components }}
{{- if and (get $components "notify-last-words") (not $components.notify) }}
  {{- fail "components.notify-last-words needs components.notify" }}
{{- end }}
{{- $patterns := list "base/**.yaml" }}
{{- range $name, $wanted := $components }}
  {{- if $wanted }}
    {{- $patterns = append $patterns (printf "components/%s/*.yaml" $name) }}
  {{- end }}
{{- end }}

{{- range $pattern := $patterns }}
  {{- range $path, $_ := $.Files.Glob $pattern }}
    {{- $text := include "epitaph.rename" (dict "text" ($.Files.Get $path) "root" $) }}
    {{- range $document := splitList "\n---\n" $text }}
      {{- $object := fromYaml $document }}
      {{- if ne $object.kind "Namespace" }}
        {{- $_ := include "epitaph.place" (dict "object" $object "root" $) }}
        {{- $_ := include "epitaph.restrict" (dict "object" $object "root" $) }}
        {{- if has $object.kind (list "DaemonSet" "Deployment") }}
          {{- $_ := include "epitaph.configure" (dict "object" $object "root" $) }}
        {{- end }}
---
{{ toYaml $object }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
