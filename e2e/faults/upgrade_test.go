//go:build lab

package faults

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

// Each spool is handed to the other version with events in it. `lab deploy` runs its checkout's aggregator.
func (t *trial) upgrade() {
	deploy := func(checkout string) {
		lab.Run(t.T, checkout+"/scripts/lab", "deploy")
		t.count()
		lab.Run(t.T, labScript, "poweroff", "aggregator")
	}
	pair := func(checkout string, addresses ...string) {
		t.applyAllButPrograms(checkout)
		replicas := t.start(checkout, addresses...)
		for _, replica := range replicas { // the leader goes first
			t.die(0)
			t.count()
			replica.Stop(syscall.SIGTERM)
		}
	}
	lab.Run(t.T, "kubectl", "delete", "podepitaphs", "--all", "-A") // those of the earlier trials are not the released version's
	deploy(previous)
	stored := t.storeReleasedRecords()
	pair(lab.Repo, "10.77.0.3", "10.77.0.4")
	lab.Run(t.T, "kubectl", "delete", "pods", "--field-selector=status.phase=Failed") // the changelog's step before a rollback
	t.die(0)
	t.swapAgent(lab.Repo)
	pair(previous, "10.77.0.5", "10.77.0.6")
	t.die(0)
	t.swapAgent(previous)
	pair(previous, "10.77.0.7")
	deploy(lab.Repo)
	t.demandWhole(stored)
}

// applyAllButPrograms applies a checkout's CRDs, roles and policies, which an upgrade brings before any new pod runs.
func (t *trial) applyAllButPrograms(checkout string) {
	program := regexp.MustCompile(`(?m)^kind: (DaemonSet|Deployment)$`)
	documents := strings.Split(lab.Run(t.T, "kubectl", "kustomize", checkout+"/deploy/base"), "\n---\n")
	others := strings.Join(slices.DeleteFunc(documents, program.MatchString), "\n---\n")
	_, err := lab.Try(strings.NewReader(others), "kubectl", "apply", "-f", "-")
	lab.Check(t.T, err)
}

// swapAgent rolls the DaemonSet to a checkout's image, which an earlier deploy has loaded.
func (t *trial) swapAgent(checkout string) {
	tag := lab.Run(t.T, "sh", "-c", "cat "+checkout+"/bin/epitaph-* | sha256sum")[:12]
	lab.Run(t.T, "kubectl", "-n", lab.Namespace, "set", "image", "daemonset/epitaph-agent", "agent=localhost/epitaph:"+tag)
	lab.Run(t.T, "kubectl", "-n", lab.Namespace, "rollout", "status", "--timeout=5m", "daemonset/epitaph-agent")
	// The other version's spool and spool.boot open, and no slot counts as damaged.
	lab.AwaitSource(t.T, "node1", "spool", "ok", "")
	lab.AwaitSource(t.T, "node1", "lastboot", "ok", "")
	held := lab.Metric(t.T, agentMetrics, "epitaph_agent_spool_events")
	lost := lab.Metric(t.T, agentMetrics, "epitaph_agent_spool_lost_events_total")
	if held < batchSize || lost != 0 {
		t.Errorf("the spool holds %v events, and has lost %v", held, lost)
	}
}

// storeReleasedRecords has the released aggregator store PodEpitaphs and a NodeEpitaph, and returns all records.
func (t *trial) storeReleasedRecords() map[string]string {
	aggregator := t.start(previous, "10.77.0.8")[0]
	t.die(0)
	t.count()
	lab.Apply(t.T, "{apiVersion: v1, kind: Node, metadata: {name: lost, labels: {pool: batch}}, status: {nodeInfo: {bootID: boot}}}")
	lab.Create(t.T, lab.NewPod("on-lost", "lost", ""))
	lab.Run(t.T, "kubectl", "patch", "pod", "on-lost", "--subresource=status", "-p", `{"status": {"phase": "Running", "containerStatuses": [
		{"name": "main", "containerID": "containerd://0123456789abcdef", "state": {"running": {}}}]}}`)
	t.die(0) // the verdicts show that the aggregator's cache has passed that patch
	t.count()
	lab.Run(t.T, "kubectl", "delete", "node", "lost")
	lab.AwaitDeath(t.T, "lost", "boot", api.NodeLost, api.OutcomeAnnotated)
	lab.Run(t.T, "kubectl", "delete", "pod", "on-lost", "--force", "--ignore-not-found")
	aggregator.Stop(syscall.SIGTERM)

	// These have every field that each release could write. They get today's date, or they would be trimmed.
	for _, release := range []string{"c815223", "377a3b1"} {
		records, err := os.ReadFile(lab.Repo + "/api/v1alpha1/testdata/" + release + ".yaml")
		lab.Check(t.T, err)
		lab.Apply(t.T, strings.ReplaceAll(string(records), "2026-01-02T03:04:05", time.Now().UTC().Format("2006-01-02T15:04:05")))
	}
	stored := t.records()
	maps.DeleteFunc(stored, func(name, _ string) bool { return strings.HasPrefix(name, "PodEpitaph/on-lost") }) // its verdict may be under way
	return stored
}

// records returns each one's content, by its kind and name. It demands that this release's types hold all of it.
func (t *trial) records() map[string]string {
	var list struct {
		Items []struct {
			Kind     string
			Metadata metav1.ObjectMeta
			Record   json.RawMessage
		}
	}
	lab.Check(t.T, json.Unmarshal([]byte(lab.Run(t.T, "kubectl", "get", "podepitaphs,nodeepitaphs", "-A", "-o", "json")), &list))
	records := map[string]string{}
	for _, item := range list.Items {
		records[item.Kind+"/"+item.Metadata.Name] = string(item.Record)
		if item.Kind == "PodEpitaph" {
			lab.Check(t.T, yaml.UnmarshalStrict(item.Record, &api.PodRecord{}))
		} else {
			lab.Check(t.T, yaml.UnmarshalStrict(item.Record, &api.NodeRecord{}))
		}
	}
	return records
}

// demandWhole reads the released records under this release's CRDs, and with its plugin.
func (t *trial) demandWhole(stored map[string]string) {
	now := t.records()
	for name, record := range stored {
		if now[name] != record {
			t.Errorf("%s was %s, and is %s", name, record, now[name])
		}
	}
	for subject, says := range map[string]string{"node/lost": "removed the Node", t.pods[0].Name: "SIGSEGV"} {
		// Its exit status tells of the death, and so is not 0.
		if got, err := lab.Try(nil, lab.Repo+"/bin/kubectl-epitaph", "why", subject); !strings.Contains(got, says) {
			t.Errorf("why %s: got %q, %v", subject, got, err)
		}
	}
}
