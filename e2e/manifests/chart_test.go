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
	digest := "sha256:" + strings.Repeat("a", 64)
	dir := workspace(t, map[string]string{"values.yaml": `
clusterName: "prod: eu"
docsURL: https://wiki.example/epitaph/
commonLabels: {team: sre, app.kubernetes.io/name: other}
global: {imageRegistry: mirror.example/, imagePullSecrets: [{name: global}]}
image: {repository: "registry.example:5000/tools/epitaph", tag: 20270101, digest: "` + digest + `", pullPolicy: Always, pullSecrets: [pull]}
crds: {install: false}
components: {alerts: true, pod-monitors: true, dashboard: true, notify: true, eks: true}
podMonitors: {labels: {release: stack}, interval: 15s}
alerts: {labels: {release: stack}, disabled: {EpitaphPaused: true, EpitaphNoLeader: false}}
dashboard: {annotations: {grafana_folder: ops}}
agent:
  priorityClassName: ""
  env: [{name: GOGC, value: "50"}]
  updateStrategy: {type: OnDelete}
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: batch, operator: Exists}]}]}}}
aggregator:
  replicas: 3
  args: [--budget-max=3]
  resources: {limits: {memory: 2Gi}}
  nodeSelector: {pool: infra}
  tolerations: [{key: infra}]
  podLabels: {a: b}
  priorityClassName: infra
  topologySpreadConstraints: [{topologyKey: zone}]
  podSecurityContext: {fsGroup: 7}
  securityContext: {runAsUser: 8}
  volumes: [{name: more, emptyDir: {}}]
  volumeMounts: [{name: more, mountPath: /more}]
notifier: {existingSecret: mine, env: [{name: HTTPS_PROXY, value: proxy}], volumes: [{name: more, emptyDir: {}}]}
`})
	all := parse(t, lab.Run(t, "helm", "template", "any", chart, "-f", dir+"/values.yaml"))
	for name, parts := range map[string][]string{
		"Deployment/epitaph-aggregator": {
			"--on-panic=annotate", "--cluster-name=prod: eu", "--budget-max=3", "image: mirror.example/tools/epitaph:20270101@" + digest,
			"imagePullPolicy: Always", "- name: pull", "- name: global", "memory: 2Gi", "ephemeral-storage: 128Mi", "pool: infra",
			"kubernetes.io/os: linux", "key: infra", "key: CriticalAddonsOnly", "a: b", "replicas: 3", "priorityClassName: infra",
			"topologyKey: zone", "fsGroup: 7", "runAsUser: 8", "runAsNonRoot: true", "mountPath: /more", "        team: sre",
		},
		"DaemonSet/epitaph-agent":     {"!priorityClassName", `value: "50"`, `!value: "85"`, "GOMAXPROCS", "!rollingUpdate", "key: batch", "- fargate"},
		"Deployment/epitaph-notifier": {"secretName: mine", "HTTPS_PROXY", "name: more", "name: token"},
		"PrometheusRule/epitaph":      {"https://wiki.example/epitaph/on-call.md#", "release: stack", "!EpitaphPaused", "EpitaphNoLeader", "record: "},
		"PodMonitor/epitaph-agent":    {"release: stack", "interval: 15s"},
		"ConfigMap/epitaph-dashboard": {"grafana_folder: ops", `grafana_dashboard: "1"`},
	} {
		got := toYAML(t, all[name])
		for _, part := range parts {
			if unwanted, negated := strings.CutPrefix(part, "!"); strings.Contains(got, unwanted) == negated {
				t.Errorf("%s: want %s", name, part)
			}
		}
	}
	for name, object := range all {
		if labels := object.GetLabels(); labels["team"] != "sre" || labels["app.kubernetes.io/name"] != "epitaph" || strings.HasPrefix(name, "Custom") {
			t.Errorf("there is %s, with %v", name, labels)
		}
	}
}

func TestTheChartHasNoSymlink(t *testing.T) {
	if links := lab.Run(t, "find", chart, "-type", "l"); links != "" {
		t.Errorf("Flux would drop %s", links)
	}
}

func TestEveryAlertHasItsSwitch(t *testing.T) {
	var switches []string
	for _, alert := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read(t, chart+"/files/rules.yaml"), -1) {
		switches = append(switches, "alerts.disabled."+alert[1]+"=true")
	}
	if got := lab.Run(t, "helm", "template", "any", chart, "--set", "components.alerts=true,"+strings.Join(switches, ",")); strings.Contains(got, "alert:") {
		t.Error("an alert is left")
	}
}

func TestWrongValuesAreNamed(t *testing.T) {
	for value, named := range map[string]string{
		"mode=annotate": "mode", "components.notfy=true": "notfy", "agent.arg[0]=--x": "arg", "namePrefix=A_": "namePrefix",
		"components.notify-last-words=true": "needs components.notify", "alerts.disabled.Paused=true": "Paused", "notifier.replicas=2": "replicas",
		"aggregator.replicas=4": "replicas", "image.digest=abc": "digest",
	} {
		output, err := exec.CommandContext(t.Context(), "helm", "template", "any", chart, "--set", value).CombinedOutput()
		if err == nil || !strings.Contains(string(output), named) {
			t.Errorf("%s: got %v, %.500s", value, err, output)
		}
	}
}
