//go:build lab

package manifests

import (
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"epitaph.dev/epitaph/e2e/lab"
)

func TestTheChartEqualsKustomize(t *testing.T) {
	setups := []setup{{mode: "observe", namespace: lab.Namespace}, {mode: "taint", namespace: lab.Namespace}, {mode: "delete", namespace: lab.Namespace}}
	for _, component := range allComponents(t) {
		s := setup{mode: "delete", namespace: lab.Namespace, components: []string{component}}
		if component == "notify-last-words" {
			s.components = []string{"notify", component}
		}
		setups = append(setups, s)
	}
	setups = append(setups,
		setup{"observe", lab.Namespace, "", allComponents(t)}, setup{"taint", "ops", "", allComponents(t)}, setup{"observe", "ops", "acme-", allComponents(t)})
	for _, s := range setups {
		t.Run(fmt.Sprint(s), func(t *testing.T) {
			t.Parallel()
			want, got := s.kustomize(t), s.helm(t)
			delete(want, "Namespace/"+s.namespace) // Helm keeps its release in it
			for _, object := range got {
				unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "helm.sh/resource-policy")
			}
			if diff := cmp.Diff(slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(got))); diff != "" || len(got) == 0 {
				t.Fatalf("the objects of kustomize (-) and Helm (+):\n%s", diff)
			}
			for name, object := range want {
				if strings.HasPrefix(name, "ValidatingAdmissionPolicy") { // kustomize takes these for namespaced
					object.SetNamespace("")
				}
				if diff := cmp.Diff(toYAML(t, object), toYAML(t, got[name])); diff != "" {
					t.Errorf("%s of kustomize (-) and Helm (+):\n%s", name, diff)
				}
			}
		})
	}
}

func TestEveryReferenceFollowsTheNamespaceAndThePrefix(t *testing.T) {
	all := setup{"delete", "ops", "acme-", allComponents(t)}.kustomize(t)
	// These are the names of objects that no manifest makes, and patterns that match any prefix.
	allowed := regexp.MustCompile(`epitaph-(ca|pause|receivers|retries)\b|\*epitaph-|/epitaph-|acme-epitaph-`)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		for line := range strings.SplitSeq(toYAML(t, all[name]), "\n") {
			if strings.Contains(line, "epitaph-") && !allowed.MatchString(line) {
				t.Errorf("%s has %s", name, line)
			}
		}
		subjects, _, _ := unstructured.NestedSlice(all[name].Object, "subjects")
		for _, subject := range subjects {
			if subject.(map[string]any)["namespace"] != "ops" {
				t.Errorf("%s has the subject %v", name, subject)
			}
		}
	}
}

func TestAnObserverEvictsNothing(t *testing.T) {
	for mode, dry := range map[string]bool{"observe": true, "taint": false} {
		all := setup{mode, lab.Namespace, "", []string{"end-back-off", "evict-culprits"}}.kustomize(t)
		if got := toYAML(t, all["Deployment/epitaph-aggregator"]); strings.Contains(got, "--remedy-dry-run") != dry {
			t.Errorf("%s:\n%s", mode, got)
		}
	}
}

func TestTheValuesReachThePods(t *testing.T) {
	dir := workspace(t, map[string]string{"values.yaml": `
clusterName: prod
docsURL: https://wiki.example/epitaph/
image: {repository: registry.example/epitaph, tag: 7, pullSecrets: [pull]}
components: {alerts: true}
aggregator: {args: [--budget-max=3], resources: {limits: {memory: 2Gi}}, nodeSelector: {pool: infra}, tolerations: [{key: infra}], podLabels: {a: b}}
`})
	all := parse(t, lab.Run(t, "helm", "template", "any", chart, "-f", dir+"/values.yaml"))
	got := toYAML(t, all["Deployment/epitaph-aggregator"]) + toYAML(t, all["PrometheusRule/epitaph"])
	for _, want := range []string{
		"--on-panic=annotate", "--cluster-name=prod", "--budget-max=3", "image: registry.example/epitaph:7", "- name: pull", "memory: 2Gi",
		"ephemeral-storage: 128Mi", "pool: infra", "kubernetes.io/os: linux", "key: infra", "a: b", "https://wiki.example/epitaph/on-call.md#",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("it lacks %s", want)
		}
	}
}

func TestWrongValuesAreNamed(t *testing.T) {
	for value, named := range map[string]string{
		"mode=annotate": "mode", "components.notfy=true": "notfy", "agent.arg[0]=--x": "arg", "namePrefix=A_": "namePrefix",
		"components.notify-last-words=true": "needs components.notify",
	} {
		output, err := exec.CommandContext(t.Context(), "helm", "template", "any", chart, "--set", value).CombinedOutput()
		if err == nil || !strings.Contains(string(output), named) {
			t.Errorf("%s: got %v, %.500s", value, err, output)
		}
	}
}
