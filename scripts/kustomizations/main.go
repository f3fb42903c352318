// Command kustomizations writes the kustomize folders from the chart. It runs in deploy/, and needs helm.
//
// The base is the chart in the mode "delete". An overlay or a component is what its value changes in that: the templates that it
// adds, and a patch for each object that differs.
package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const header = "# Generated from deploy/chart by make generate. Do not edit.\n"

func main() {
	base := render()
	for template, documents := range base {
		write(path.Join("base", template), strings.Join(documents, "---\n"))
	}
	for _, mode := range []string{"observe", "taint"} {
		head := "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources:\n  - ../../base\n"
		write(path.Join("overlays", mode, "kustomization.yaml"), head+patches(base, render("mode="+mode)))
	}
	// A patch for the notifier does nothing without it, so one folder serves for both cases.
	withNotifier := render("components.notify=true")
	for _, name := range components() {
		switch name {
		case "dashboard": // kustomize makes its ConfigMap from the file
		case "notify":
			writeComponent(name, base, withNotifier)
		default:
			writeComponent(name, withNotifier, render("components.notify=true", "components."+name+"=true"))
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func write(file, content string) {
	must(file, os.MkdirAll(path.Dir(file), 0o750))
	must(file, os.WriteFile(file, []byte(header+content), 0o644)) //nolint:gosec // it is source
}

func components() []string {
	var values struct{ Components map[string]bool }
	must(&values, yaml.Unmarshal(must(os.ReadFile("chart/values.yaml")), &values))
	return slices.Sorted(maps.Keys(values.Components))
}

// manifests has the documents of each template, by its path.
type manifests map[string][]string

func render(values ...string) manifests {
	settings := strings.Join(append([]string{"mode=delete", "crds.install=false"}, values...), ",")
	helm := exec.CommandContext(context.Background(), "helm", "template", "epitaph", "chart", "--namespace=epitaph-system", "--set", settings) //nolint:gosec // the values are the chart's
	helm.Stderr = os.Stderr
	all := manifests{}
	for _, part := range strings.Split(string(must(helm.Output())), "---\n# Source: epitaph/templates/")[1:] {
		template, document, _ := strings.Cut(part, "\n")
		all[template] = append(all[template], strings.TrimSpace(document)+"\n")
	}
	return all
}

func writeComponent(name string, without, with manifests) {
	var resources string
	for _, template := range slices.Sorted(maps.Keys(with)) {
		if without[template] == nil {
			write(template, strings.Join(with[template], "---\n"))
			resources = cmp.Or(resources, "resources:\n") + "  - " + path.Base(template) + "\n"
		}
	}
	const head = "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n"
	write(path.Join("components", name, "kustomization.yaml"), head+resources+patches(without, with))
}

func patches(before, after manifests) (all string) {
	for _, template := range slices.Sorted(maps.Keys(before)) {
		for i, document := range before[template] {
			was := must(yaml.YAMLToJSON([]byte(document)))
			now := must(yaml.YAMLToJSON([]byte(after[template][i])))
			if bytes.Equal(was, now) {
				continue
			}
			var object metav1.PartialObjectMetadata
			must(&object, json.Unmarshal(was, &object))
			all = cmp.Or(all, "patches:\n") + fmt.Sprintf("  - target: {kind: %s, name: %s}\n    patch: |\n", object.Kind, object.Name)
			for _, step := range steps(was, now) {
				all += "      - " + step.Json() + "\n"
			}
		}
	}
	return all
}

// steps are in a fixed order. They add flags at the end of the list, wherever another component has left that.
func steps(was, now []byte) []jsonpatch.Operation {
	all := must(jsonpatch.CreatePatch(was, now))
	slices.SortStableFunc(all, func(a, b jsonpatch.Operation) int { return cmp.Compare(field(a.Path), field(b.Path)) })
	for i, step := range all {
		if list := path.Dir(step.Path); step.Operation == "add" && path.Base(list) == "args" {
			all[i].Path = list + "/-"
		}
	}
	return all
}

// field leaves out the index of an item, since the steps within one list depend on their order.
func field(pointer string) string { return strings.TrimRight(pointer, "0123456789") }
