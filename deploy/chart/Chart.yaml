apiVersion: v2
name: epitaph
description: Says why a pod died, whose fault it was, and whether a retry can help
# make dist sets both versions.
version: 0.0.0
appVersion: dev
kubeVersion: ">= 1.31.0-0"
