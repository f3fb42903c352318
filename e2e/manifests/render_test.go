//go:build lab

// Package manifests builds the kustomizations, the chart and the docs' examples. It needs kubectl and helm, and no cluster.
package manifests

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"epitaph.dev/epitaph/e2e/lab"
)

const chart = lab.Repo + "/deploy/chart"

// workspace makes a user's folder, with a checkout beside their files.
func workspace(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	lab.Check(t, os.Mkdir(dir+"/epitaph", 0o750))
	lab.Run(t, "cp", "-a", lab.Repo+"/deploy", dir+"/epitaph")
	for name, content := range files {
		lab.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

// objects are by kind and name.
type objects map[string]*unstructured.Unstructured

func parse(t *testing.T, rendered string) objects {
	all := objects{}
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		object := &unstructured.Unstructured{}
		lab.Check(t, yaml.Unmarshal([]byte(document), &object.Object))
		if object.GetKind() != "" {
			all[object.GetKind()+"/"+object.GetName()] = object
		}
	}
	return all
}

func toYAML(t *testing.T, object *unstructured.Unstructured) string {
	encoded, err := yaml.Marshal(object)
	lab.Check(t, err)
	return string(encoded)
}

// setup can be built both ways.
type setup struct {
	mode, namespace, prefix string
	components              []string
}

func (s setup) kustomize(t *testing.T) objects {
	folder := map[string]string{"observe": "overlays/observe", "taint": "overlays/taint", "delete": "base"}[s.mode]
	kustomization := fmt.Sprintf("resources: [epitaph/deploy/%s]\nnamePrefix: %q\ncomponents:\n", folder, s.prefix)
	for _, component := range s.components {
		kustomization += "  - epitaph/deploy/components/" + component + "\n"
	}
	if s.namespace != lab.Namespace {
		kustomization += "namespace: " + s.namespace
	}
	return parse(t, lab.Run(t, "kubectl", "kustomize", workspace(t, map[string]string{"kustomization.yaml": kustomization})))
}

func (s setup) helm(t *testing.T) objects {
	args := []string{"template", "any", chart, "--namespace", s.namespace, "--set", "mode=" + s.mode, "--set", "namePrefix=" + s.prefix}
	for _, component := range s.components {
		args = append(args, "--set", "components."+component+"=true")
	}
	return parse(t, lab.Run(t, "helm", args...))
}

func allComponents(t *testing.T) (names []string) {
	folders, err := os.ReadDir(lab.Repo + "/deploy/components")
	lab.Check(t, err)
	for _, folder := range folders {
		names = append(names, folder.Name())
	}
	slices.Sort(names)
	return names
}
