package main

import (
	"strings"
	"testing"
)

func TestAWrongCommandLineSaysWhatIsWanted(t *testing.T) {
	for args, want := range map[string]string{
		"why": "takes a pod's name", "why a -l b": "takes a pod's name", "list --since yesterday": "such as 90m",
		"list --code OOM": "ContainerOOM", "drill": "or -l SELECTOR", "audit --check x": "job-node-death",
		"status -o xml": "json, yaml, wide", "lsit": "Did you mean", "list --kubeconfig /not/there": "/not/there",
	} {
		root, _ := newRoot()
		root.SetArgs(strings.Fields(args))
		if err := root.Execute(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", args, err)
		}
	}
}
