# Generated from deploy/chart by make generate. Do not edit.
# The notifier keeps its place in the stream in these, one for each receiver. Applying them again leaves their data.
apiVersion: v1
kind: ConfigMap
metadata:
  name: epitaph-notify-alertmanager
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: epitaph-notify-webhook
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: epitaph-notify-slack
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: epitaph-notify-otlp
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
