{{- if .Values.components.notify }}
# The notifier keeps its place in the stream in these, one for each receiver. Applying them again leaves their data.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "epitaph.name" . }}-notify-alertmanager
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "epitaph.name" . }}-notify-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "epitaph.name" . }}-notify-slack
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "epitaph.name" . }}-notify-otlp
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "epitaph.labels" . | nindent 4 }}
{{- end }}
