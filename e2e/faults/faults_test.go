//go:build lab

// Package faults breaks Epitaph's parts while pods die under a real kubelet and agent, and counts the verdicts. The
// aggregators run on the host.
package faults

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

const (
	labScript    = lab.Repo + "/scripts/lab"
	agentMetrics = "10.77.0.11:9472"
	batchSize    = 4
	outage       = 10 * time.Minute
)

var previous = os.Getenv("EPITAPH_LAB_STATE") + "/previous"

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

// trial is one fault: the pods that died in it, and the aggregators that ran.
type trial struct {
	*testing.T
	pods        []*corev1.Pod
	aggregators []*lab.Process
}

func TestFaults(t *testing.T) {
	lab.Run(t, labScript, "poweroff", "aggregator")
	for _, fault := range []struct {
		name string
		run  func(*trial)
	}{
		{"the aggregator is killed", (*trial).killAggregator},
		{"the API server is down", (*trial).freezeAPI},
		{"the agent is killed", (*trial).killAgent},
		{"the spool's disk is full", (*trial).fillDisk},
		{"the authority is replaced", (*trial).rotateAuthority},
		{"the aggregator is away, and the token expires", (*trial).stayAway},
		{"an upgrade and a rollback", (*trial).upgrade},
		{"clocks are apart", (*trial).skewClocks},
	} {
		t.Run(fault.name, func(t *testing.T) {
			r := &trial{T: t}
			fault.run(r)
			r.count()
			lab.Run(t, "kubectl", "delete", "pods", "--all")
		})
	}
}

func (t *trial) count() {
	lab.DemandOneVerdictEach(t.T, t.pods, api.Crashed, func() string {
		log := lab.Run(t.T, labScript, "logs", "aggregator")
		for _, p := range t.aggregators {
			log += p.Log()
		}
		return log
	})
}

// start runs a checkout's aggregators at some of the host's addresses, and points the agent at them.
func (t *trial) start(checkout string, addresses ...string) (started []*lab.Process) {
	var endpoints []string
	for _, ip := range addresses {
		lab.Run(t.T, "sh", "-c", "ip -o address show br0 | grep -q ' "+ip+"/' || ip address add "+ip+"/32 dev br0")
		started = append(started, lab.StartAggregator(t.T, checkout+"/bin/epitaph-aggregator", ip+":9471", "--grpc-address="+ip+":9470",
			"--netconsole-address="+ip+":6666"))
		endpoints = append(endpoints, `{"addresses": ["`+ip+`"]}`)
	}
	lab.Run(t.T, "kubectl", "-n", lab.Namespace, "patch", "endpointslice", "epitaph-aggregator-host", "--type=merge", "-p",
		`{"endpoints": [`+strings.Join(endpoints, ",")+`]}`)
	t.aggregators = append(t.aggregators, started...)
	return started
}

func (t *trial) startOne() *lab.Process {
	p := t.start(lab.Repo, lab.HostIP)[0]
	lab.AwaitMetric(t.T, lab.HostIP+":9471", "epitaph_agents_connected", 1)
	return p
}

var batches int

// doom starts pods, and returns what makes them crash. That needs no API server.
func (t *trial) doom() (pods []*corev1.Pod, crash func()) {
	batches++
	gate := fmt.Sprint("batch", batches)
	for i := range batchSize {
		pod := lab.NewPod(fmt.Sprint(gate, "-", i), "node1", "until [ -e /gate/"+gate+" ]; do sleep 1; done; "+lab.Overflow)
		pod.Spec.Volumes = []corev1.Volume{
			{Name: "gate", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/run"}}},
		}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "gate", MountPath: "/gate"}}
		pods = append(pods, lab.Create(t.T, pod))
	}
	t.await(pods, corev1.PodRunning)
	t.pods = append(t.pods, pods...)
	return pods, func() { lab.SSH(t.T, "node1", "touch /run/"+gate) }
}

func (t *trial) await(pods []*corev1.Pod, phase corev1.PodPhase) {
	for _, pod := range pods {
		lab.AwaitPod(t.T, pod.Name, lab.InPhase(phase))
	}
}

// die has a batch crash, and then deletes so many of them.
func (t *trial) die(deleted int) {
	pods, crash := t.doom()
	crash()
	t.await(pods, corev1.PodFailed)
	for _, pod := range pods[:deleted] {
		lab.Run(t.T, "kubectl", "delete", "pod", pod.Name)
		lab.Eventually(t.T, func() error {
			known, err := lab.Debug[[]struct{ Name string }]("node1", "pods")
			return lab.Unless(err == nil && !strings.Contains(fmt.Sprint(known), pod.Name), "the agent has %v: %v", known, err)
		})
	}
}

// It is stopped first, so that it dies with the evidence in its socket.
func (t *trial) killAggregator() {
	p := t.startOne()
	t.die(0)
	t.count()
	lab.Check(t.T, p.Process.Signal(syscall.SIGSTOP))
	t.die(2)
	p.Stop(syscall.SIGKILL)
	t.startOne()
}

// The leader loses its Lease and exits. In a cluster, its kubelet would start it again.
func (t *trial) freezeAPI() {
	p := t.startOne()
	_, crash := t.doom()
	lab.Run(t.T, labScript, "freeze", "apiserver")
	crash()
	p.AwaitLog("lost the leader's Lease")
	lab.AwaitMetric(t.T, agentMetrics, "epitaph_agent_spool_events", batchSize)
	p.Stop(syscall.SIGKILL)
	lab.Run(t.T, labScript, "thaw", "apiserver")
	t.startOne()
}

func (t *trial) killAgent() {
	t.die(2)
	lab.SSH(t.T, "node1", "kill -9 $(pidof epitaph-agent)")
	lab.AwaitSource(t.T, "node1", "uplink", "degraded", "")
	t.startOne()
}

func (t *trial) replaceAgent() {
	lab.Run(t.T, "kubectl", "-n", lab.Namespace, "delete", "pod", "-l", "app.kubernetes.io/component=agent")
	lab.AwaitSource(t.T, "node1", "exits", "ok", "")
}

// The spool gets an ext4 of its own, so that the kubelet evicts nobody.
func (t *trial) fillDisk() {
	lab.SSH(t.T, "node1",
		"modprobe loop; truncate -s 16M /spool.img; mkfs.ext4 -q -m 0 /spool.img; mount -o loop /spool.img /var/lib/epitaph")
	t.replaceAgent()
	lab.SSH(t.T, "node1", "cat /dev/zero > /var/lib/epitaph/ballast; sync; ! head -c 65536 /dev/zero > /var/lib/epitaph/more")
	t.killAgent()
}

func (t *trial) rotateAuthority() {
	authority := func() string {
		return lab.Run(t.T, "kubectl", "-n", lab.Namespace, "get", "configmap", "epitaph-ca", "-o", "jsonpath={.data}")
	}
	p := t.startOne()
	before := authority()
	lab.Run(t.T, "kubectl", "-n", lab.Namespace, "delete", "secret", "epitaph-ca")
	t.die(0)
	lab.Eventually(t.T, func() error { return lab.Unless(authority() != before, "the authority is the same") })
	t.count()
	p.Stop(syscall.SIGTERM)
	t.die(2)
	t.startOne()
}

func (t *trial) stayAway() {
	token := func() string {
		return lab.SSH(t.T, "node1", "cat /proc/$(pidof epitaph-agent)/root/var/run/secrets/epitaph.dev/token")
	}
	before := token()
	for over := time.Now().Add(outage); time.Now().Before(over); time.Sleep(min(outage/4, time.Until(over))) {
		t.die(2)
	}
	if token() == before {
		t.Error("the token is the same")
	}
	t.startOne()
}

func (t *trial) skewClocks() {
	for _, skew := range []time.Duration{-7 * time.Minute, 7 * time.Minute} {
		lab.SSH(t.T, "node1", fmt.Sprint("date -s @", time.Now().Add(skew).Unix()))
		t.die(2)
		p := t.startOne()
		t.die(2)
		t.count()
		p.Stop(syscall.SIGTERM)
	}
}
