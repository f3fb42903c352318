//go:build lab

package controlplane

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

var asAlice = []string{"--as=alice", "--as-group=system:masters"}

// startWebhooks installs both components, and starts a leader and a standby. Only the standby gets the API server's calls.
func startWebhooks(t *testing.T) (standby *lab.Process) {
	lab.Run(t, "kubectl", "apply", "-k", "overlay")
	t.Cleanup(func() {
		for _, component := range []string{"name-callers", "restore-nodes"} {
			lab.Run(t, "kubectl", "delete", "-f", lab.Repo+"/deploy/components/"+component+"/webhook.yaml")
		}
		lab.Run(t, "kubectl", "apply", "-k", lab.Repo+"/deploy/base")
	})
	for _, service := range []string{wire.NameCallers, wire.RestoreNodes} { // the lab has no kube-proxy
		ip := lab.Run(t, "kubectl", "-n", lab.Namespace, "get", "service", service, "-o", "jsonpath={.spec.clusterIP}")
		lab.Run(t, "ip", "address", "replace", ip+"/32", "dev", "lo")
	}
	lab.Run(t, "ip", "address", "replace", standbyIP+"/32", "dev", "br0")
	at := func(ip, webhookPort string) []string {
		return []string{
			"--name-callers", "--restore-nodes",
			"--grpc-address=" + ip + ":9470", "--netconsole-address=" + ip + ":6666", "--webhook-address=:" + webhookPort,
		}
	}
	startAggregator(t, at(lab.HostIP, "9484")...)
	startReplica(t, standbyIP+":9481", at(standbyIP, "9474")...)
	return current
}

func as(t *testing.T, user []string, args ...string) {
	t.Helper()
	lab.Run(t, "kubectl", append(args, user...)...)
}

// awaitCallersNamed deletes pods until the API server has taken up the webhook's address.
func awaitCallersNamed(t *testing.T, n *node) {
	t.Helper()
	name := "probe"
	lab.Eventually(t, func() error {
		name += "x"
		pod := n.runPod(t, name)
		as(t, asAlice, "delete", "pod", pod.Name, "--wait=false")
		pod = lab.AwaitPod(t, pod.Name, func(p *corev1.Pod) bool { return p.Annotations[api.PodCallerAnnotation] != "" })
		return lab.Unless(pod.Annotations[api.PodCallerAnnotation] == "alice", "got %v", pod.Annotations)
	})
}

func TestCallersAreNamed(t *testing.T) {
	standby := startWebhooks(t)
	n := newNode(t)
	n.keepRenewingLease(t)
	n.connect(t)
	awaitCallersNamed(t, n)
	watcher := lab.Watch(t, lab.HostIP, lab.WatcherToken(t, "callers", "default"), "default")

	t.Log("a person's deletion of a replica gets a record")
	lab.Apply(t, `{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: named}, spec: {selector: {matchLabels: {job-name: named}}, template: {
  metadata: {labels: {job-name: named}}, spec: {nodeName: `+n.name+`, containers: [{name: main, image: x}]}}}}`)
	living := func(p *corev1.Pod) bool { return p.DeletionTimestamp == nil }
	pod := lab.AwaitJobPod(t, "named", living)
	setRunning(t, pod)
	as(t, asAlice, "delete", "pod", pod.Name, "--wait=false")
	setFailed(t, pod, 143)
	if r := lab.AwaitRecord(t, pod, api.Deleted, api.FaultOperator, `^Deleted by alice\.`).Record; r.Caller != "alice" {
		t.Errorf("got %+v", r)
	}

	t.Log("a scale-down gets none, also just after a dry run and a request that failed")
	pod = lab.AwaitJobPod(t, "named", living)
	setRunning(t, pod)
	as(t, asAlice, "delete", "pod", pod.Name, "--dry-run=server")
	lab.Apply(t, `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: named}, spec: {
  minAvailable: 1, selector: {matchLabels: {job-name: named}}}}`)
	lab.Check(t, lab.Fails("disruption budget", "kubectl", append([]string{"drain", n.name, "--pod-selector=job-name=named", "--timeout=1s"}, asAlice...)...))
	lab.Run(t, "kubectl", "scale", "replicaset", "named", "--replicas=0")
	lab.AwaitPod(t, pod.Name, func(p *corev1.Pod) bool { return !living(p) })
	setFailed(t, pod, 143)
	v := watcher.Await(t, func(e *epitaphv1.Event) bool {
		return e.GetPod().GetUid() == string(pod.UID) && e.GetPodVerdict() != nil
	}).GetPodVerdict()
	if !v.GetRoutine() || !strings.HasSuffix(v.GetCaller(), ":replicaset-controller") {
		t.Errorf("got %v", v)
	}

	t.Log("an eviction, and a Node's deletion")
	pod = n.runPod(t, "evicted")
	evict(t, pod)
	lab.AwaitVerdict(t, pod.Name, api.EvictedByAPI, "admin", api.RetryableTrue, `as in a drain\. The request came from admin\.`)
	pod = n.runPod(t, "lost")
	n.awaitCached(t, n.connect(t))
	as(t, asAlice, "delete", "node", n.name)
	lab.AwaitVerdict(t, pod.Name, api.NodeLost, "alice", api.RetryableTrue, "removed from the cluster by alice")

	t.Log("an aggregator that hangs refuses nothing")
	lab.Check(t, standby.Process.Signal(syscall.SIGSTOP))
	_, err := lab.Try(nil, "kubectl", "delete", "pod", pod.Name, "--wait=false")
	lab.Check(t, standby.Process.Signal(syscall.SIGCONT))
	lab.Check(t, err)

	t.Log("the aggregator cannot turn the webhook on anything else")
	for _, change := range []string{
		`{"op": "replace", "path": "/webhooks/0/rules/0/resources/0", "value": "secrets"}`,
		`{"op": "replace", "path": "/webhooks/0/clientConfig/service/name", "value": "other"}`,
	} {
		lab.Check(t, lab.Fails("only a webhook's path and authority",
			"kubectl", asAggregator, "patch", "validatingwebhookconfiguration", wire.NameCallers, "--type=json", "-p", "["+change+"]"))
	}
}

func TestAReturningNodeIsRestoredBeforePodsLand(t *testing.T) {
	startWebhooks(t)
	const role = "node-role.kubernetes.io/gpu" // which a kubelet may not set
	n := newNode(t)
	lab.Run(t, "kubectl", "label", "node", n.name, role+"=")
	lab.Run(t, "kubectl", "taint", "node", n.name, "gpu=true:NoSchedule")
	n.arm(t)
	n.panic(t)
	demandDeleted(t, n)

	n.bootID = "boot-2"
	object := n.object()
	object.APIVersion, object.Kind = "v1", "Node"
	manifest, err := json.Marshal(object)
	lab.Check(t, err)
	register := func(dryRun string) error {
		var created corev1.Node
		output, err := lab.Try(bytes.NewReader(manifest), "kubectl", "create", "-f", "-", "-o", "json", "--validate=false",
			"--dry-run="+dryRun, "--as=system:node:"+n.name, "--as-group=system:nodes")
		lab.Check(t, errors.Join(err, json.Unmarshal([]byte(output), &created)))
		return lab.Unless(hasTaint(&created, "gpu") && hasTaint(&created, api.RestoringTaint), "it was created as %s", output)
	}
	lab.Eventually(t, func() error { return register("server") })
	lab.Check(t, register("none"))
	lab.AwaitNode(t, n.name, func(node *corev1.Node) bool {
		_, labelled := node.Labels[role]
		return labelled && hasTaint(node, "gpu") && !hasTaint(node, api.RestoringTaint)
	})
}
