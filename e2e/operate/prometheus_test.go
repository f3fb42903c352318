//go:build lab

package operate

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"epitaph.dev/epitaph/e2e/lab"
)

const prometheusAddress = "127.0.0.1:9090"

// scrapeConfigs does the Prometheus operator's part for the shipped PodMonitors, and finds their pods: Debian's
// Prometheus has no discovery for Kubernetes.
func scrapeConfigs(t *testing.T) (configs string) {
	dir := t.TempDir()
	deploy, err := filepath.Abs(lab.Repo + "/deploy")
	lab.Check(t, err)
	deploy, err = filepath.Rel(dir, deploy)
	lab.Check(t, err)
	lab.Check(t, os.WriteFile(dir+"/kustomization.yaml", []byte(strings.ReplaceAll(
		"resources: [@/base]\ncomponents: [@/components/pod-monitors, @/components/alerts, @/components/remedy-dry-run]", "@", deploy)), 0o600))
	for document := range strings.SplitSeq(lab.Run(t, "kubectl", "kustomize", dir), "\n---\n") {
		var monitor struct {
			Kind     string
			Metadata struct{ Name, Namespace string }
			Spec     struct {
				Selector            struct{ MatchLabels map[string]string }
				PodMetricsEndpoints []struct {
					Port        string
					Relabelings json.RawMessage
				}
			}
		}
		lab.Check(t, yaml.Unmarshal([]byte(document), &monitor))
		if monitor.Kind != "PodMonitor" {
			continue
		}
		endpoint := monitor.Spec.PodMetricsEndpoints[0]
		pods, err := lab.Client.CoreV1().Pods(monitor.Metadata.Namespace).List(t.Context(), metav1.ListOptions{
			LabelSelector: labels.FormatLabels(monitor.Spec.Selector.MatchLabels),
		})
		lab.Check(t, err)
		var targets []string
		for _, pod := range pods.Items {
			for _, port := range pod.Spec.Containers[0].Ports {
				if port.Name == endpoint.Port {
					targets = append(targets, fmt.Sprintf(`{targets: ["%s:%d"], labels: {__meta_kubernetes_pod_node_name: %s}}`,
						pod.Status.PodIP, port.ContainerPort, pod.Spec.NodeName))
				}
			}
		}
		configs += fmt.Sprintf("\n  - {job_name: %s/%s, static_configs: [%s], relabel_configs: %s}",
			monitor.Metadata.Namespace, monitor.Metadata.Name, strings.Join(targets, ", "),
			strings.NewReplacer("sourceLabels", "source_labels", "targetLabel", "target_label").Replace(string(endpoint.Relabelings)))
	}
	return configs
}

func startPrometheus(t *testing.T) {
	dir := t.TempDir()
	config := "global: {scrape_interval: 10s, evaluation_interval: 5s}\nrule_files: [" + os.Getenv("EPITAPH_LAB_STATE") + "/rules.yaml]\nscrape_configs:" + scrapeConfigs(t)
	lab.Check(t, os.WriteFile(dir+"/prometheus.yaml", []byte(config), 0o600))
	lab.Start(t, "prometheus", "--config.file="+dir+"/prometheus.yaml", "--storage.tsdb.path="+dir+"/data",
		"--web.listen-address="+prometheusAddress)
}

// awaitQuery waits until a query has results, or has none.
func awaitQuery(t *testing.T, query string, some bool) {
	t.Helper()
	lab.Eventually(t, func() error {
		body, err := lab.Try(nil, "curl", "-s", "--data-urlencode", "query="+query, "http://"+prometheusAddress+"/api/v1/query")
		var answer struct {
			Status string
			Data   struct{ Result []json.RawMessage }
		}
		return lab.Unless(err == nil && json.Unmarshal([]byte(body), &answer) == nil && answer.Status == "success" && (len(answer.Data.Result) > 0) == some, "%s: got %.1000s and %v", query, body, err)
	})
}

func testPrometheus(t *testing.T) {
	for _, address := range []string{"10.77.0.11:9472", "10.77.0.12:9471"} {
		_, err := lab.Try(strings.NewReader(lab.Run(t, "curl", "-fs", "http://"+address+"/metrics")), "promtool", "check", "metrics")
		lab.Check(t, err)
	}
	// It grows by a 200th of the disk each second, and stops short of the kubelet's threshold.
	pod := lab.NewPod("grower", "node1", `trap 'exit 0' TERM; size=0; while set -- $(stat -f -c '%a %b %S' /tmp); [ $1 -gt $(($2 / 5)) ]; do
		step=$(($2 / 200 * $3)); fallocate -o $size -l $step /tmp/f; size=$((size + step)); sleep 1; done; sleep 3600 & wait`)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
	lab.Create(t, pod)
	lab.AwaitPod(t, pod.Name, lab.InPhase(corev1.PodRunning))
	awaitQuery(t, `ALERTS{alertname="EpitaphEvictionAhead", alertstate="firing", node="node1"}`, true)
	lab.Plugin(t, "disk node1", 0, `nodefs +ephemeral-storage .* \d+ (s|min)$`)

	var dashboard struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct{ Targets []struct{ Expr string } }
	}
	lab.Check(t, json.Unmarshal([]byte(lab.Run(t, "kubectl", "-n", lab.Namespace, "get", "configmap", "epitaph-dashboard", "-o",
		`jsonpath={.data.epitaph\.json}`)), &dashboard))
	variables := strings.NewReplacer("$cluster", ".*", "$node", "node1", "$namespace", "default", "$__range", "3h")
	queries := 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			awaitQuery(t, variables.Replace(target.Expr), true)
			queries++
		}
	}
	for _, variable := range dashboard.Templating.List[1:] {
		awaitQuery(t, regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).ReplaceAllString(variables.Replace(variable.Query), `$1`), true)
	}
	t.Log(queries, " queries have results")
	if queries == 0 {
		t.Error("the dashboard is empty")
	}
	awaitQuery(t, `sum(epitaph_pod_terminations_total{code="ContainerOOM", fault="Workload", pod_namespace="default", workload_kind="CronJob", workload="nightly"}) == 2`, true)
	awaitQuery(t, `sum(workload:epitaph_pod_terminations:increase5m)`, true)
	awaitQuery(t, `epitaph_agent_pod_disk_bytes{pod_name="grower", kind="layer"} > 1e8`, true)
	lab.Run(t, "kubectl", "delete", "pod/grower", "deployment/hoarder")
	awaitQuery(t, `{pod_name="grower"}`, false)
}
