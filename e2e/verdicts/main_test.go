//go:build lab

// Package verdicts provokes every reason code on real kubelets. node1 has Linux 6.12, cgroup v2 and the systemd driver,
// node2 has 6.1, cgroup v1 and cgroupfs, and the aggregator runs on the host.
package verdicts

import (
	"flag"
	"os"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"epitaph.dev/epitaph/e2e/lab"
)

const (
	hog = "dd if=/dev/zero of=/dev/null bs=100M count=1"
	// stubborn ignores SIGTERM, as process 1 does unless it has a handler. polite exits 0 on it.
	stubborn = "touch /tmp/up; exec sleep 3600"
	polite   = "trap 'exit 0' TERM; touch /tmp/up; sleep 3600 & wait"
)

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

// scenario is one way to die.
type scenario struct {
	name, node string
	run        func(*testing.T, scene)
}

// scene names a scenario's pod and its node.
type scene struct{ name, node string }

// play runs scenarios on both nodes at once, and at most that many at a time on each.
func play(t *testing.T, group string, atOnce int, scenarios []scenario) {
	t.Run(group, func(t *testing.T) {
		places := map[string]chan struct{}{"node1": make(chan struct{}, atOnce), "node2": make(chan struct{}, atOnce)}
		for _, s := range scenarios {
			t.Run(s.name, func(t *testing.T) {
				t.Parallel()
				places[s.node] <- struct{}{}
				t.Cleanup(func() { <-places[s.node] })
				s.run(t, scene{s.name, s.node})
			})
		}
	})
}

var mostAtOnce = flag.Int("at-once", 3, "how many scenarios may run on one node at a time")

func TestVerdicts(t *testing.T) {
	lab.Apply(t, "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}")
	play(t, "containers", *mostAtOnce, containerScenarios)
	play(t, "deletions", min(*mostAtOnce, 2), deletionScenarios)
	play(t, "whole nodes", 1, nodeScenarios)
	t.Run("the race with the kubelet", testRace)
	t.Run("without eBPF", testWithoutEBPF)
	t.Run("shutdown", testShutdown)
}

type change = func(*corev1.Pod)

func (s scene) pod(script string, changes ...change) *corev1.Pod {
	pod := lab.NewPod(s.name, s.node, script)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(3))
	for _, apply := range changes {
		apply(pod)
	}
	return pod
}

func (s scene) create(t *testing.T, script string, changes ...change) *corev1.Pod {
	t.Helper()
	pod := lab.Create(t, s.pod(script, changes...))
	t.Cleanup(func() { remove(t, "pod", pod.Name) })
	return pod
}

// start returns once the script has got as far as making /tmp/up.
func (s scene) start(t *testing.T, script string, changes ...change) *corev1.Pod {
	t.Helper()
	pod := s.create(t, script, changes...)
	awaitUp(t, pod)
	return pod
}

func awaitUp(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	lab.AwaitPod(t, pod.Name, lab.InPhase(corev1.PodRunning))
	lab.Eventually(t, func() error {
		_, err := lab.Try(nil, "kubectl", "exec", pod.Name, "-c", "main", "--", "test", "-e", "/tmp/up")
		return err
	})
}

func remove(t *testing.T, kind, name string) {
	lab.Run(t, "kubectl", "delete", kind, name, "--ignore-not-found", "--wait=false")
}

// also is the scene of a second pod.
func (s scene) also(suffix string) scene { return scene{s.name + "-" + suffix, s.node} }

// job runs a pod under the shipped example's policy, which has a backoffLimit of 0.
func (s scene) job(t *testing.T, pod *corev1.Pod, changes ...func(*batchv1.JobSpec)) *corev1.Pod {
	t.Helper()
	example, err := os.ReadFile(lab.Repo + "/deploy/examples/job.yaml")
	lab.Check(t, err)
	var job batchv1.Job
	lab.Check(t, yaml.UnmarshalStrict(example, &job))
	scheduled(pod)
	job.Name, job.Spec.Template.Spec = s.name, pod.Spec
	for _, apply := range changes {
		apply(&job.Spec)
	}
	_, err = lab.Client.BatchV1().Jobs("default").Create(t.Context(), &job, metav1.CreateOptions{})
	lab.Check(t, err)
	t.Cleanup(func() { remove(t, "job", s.name) })
	return lab.AwaitJobPod(t, s.name, func(*corev1.Pod) bool { return true })
}

func (s scene) demandFreeRetry(t *testing.T, first *corev1.Pod) {
	t.Helper()
	lab.AwaitJobPod(t, s.name, func(p *corev1.Pod) bool { return p.UID != first.UID })
	if failed := lab.Run(t, "kubectl", "get", "job", s.name, "-o", "jsonpath={.status.failed}"); failed != "" {
		t.Errorf("the Job counts %s failures", failed)
	}
}

func (s scene) demandNoRetry(t *testing.T) {
	t.Helper()
	lab.Run(t, "kubectl", "wait", "--for=condition=Failed", "--timeout=5m", "job/"+s.name)
	if pods := strings.Fields(lab.Run(t, "kubectl", "get", "pods", "-l", "job-name="+s.name, "-o", "name")); len(pods) != 1 {
		t.Errorf("the Job had the pods %v", pods)
	}
}

// scheduled leaves the binding to the scheduler, which waits while the node is under pressure.
func scheduled(pod *corev1.Pod) {
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: pod.Spec.NodeName}
	pod.Spec.NodeName = ""
}

func amount(name corev1.ResourceName, quantity string) corev1.ResourceList {
	return corev1.ResourceList{name: resource.MustParse(quantity)}
}

func limit(name corev1.ResourceName, quantity string) change {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Limits = amount(name, quantity) }
}

func priority(class string) change { return func(p *corev1.Pod) { p.Spec.PriorityClassName = class } }

func always(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyAlways }

func container(name, script string) corev1.Container {
	return corev1.Container{Name: name, Image: lab.Image, Command: []string{"sh", "-c", script}}
}

// work mounts a volume at /work.
func work(source corev1.VolumeSource) change {
	return func(p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{Name: "work", VolumeSource: source}}
		p.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "work", MountPath: "/work"}}
	}
}

func hostFolder(path string) change {
	return work(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}})
}

// killFromHost sends SIGKILL to a container's first process from a shell on the node.
func killFromHost(t *testing.T, name string) {
	t.Helper()
	onNode(t, name, "kill -9 $pid")
}

// onNode runs a script on a pod's node, once the pod runs. $pid is that of its first container's process.
func onNode(t *testing.T, name, script string) {
	t.Helper()
	pod := lab.AwaitPod(t, name, lab.InPhase(corev1.PodRunning))
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	lab.SSH(t, pod.Spec.NodeName, "pid=$(cat /run/containerd/io.containerd.runtime.v2.task/k8s.io/"+id+"/init.pid); "+script)
}
