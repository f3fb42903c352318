//go:build lab

// Package storage fills real disks under real kubelets. node1 has Linux 6.12 and one ext4. node2 has 6.1, and its
// kubelet's folder is a symlink to an XFS of its own. The aggregator runs on the host.
package storage

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

// node is a guest, the path of its nodefs, and the stream of all events.
type node struct {
	name, nodeFS string
	*lab.Watcher
}

func TestStorage(t *testing.T) {
	lab.Apply(t, "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}")
	lab.Run(t, "kubectl", "create", "namespace", "web")
	watcher := lab.Watch(t, lab.HostIP, lab.WatcherToken(t, "storage", ""), "")
	type step struct {
		name string
		run  func(node, *testing.T)
	}
	for n, steps := range map[node][]step{
		{"node1", "/", watcher}: {
			{"the ledger", node.testLedger}, {"unused images", node.testLevel}, {"the end of a warning", node.testCleared},
			{"a culprit of higher priority", node.testPriority},
			{"inodes", node.testInodes}, {"a full disk", node.testFullDisk},
		},
		{"node2", "/mnt/kubelet", watcher}: {
			{"the ledger", node.testLedger}, {"limits", node.testLimits},
			{"a culprit with a deleted file", node.testDeletedFile}, {"the page", node.testPage}, {"growth outside pods", node.testOutsidePods},
		},
	} {
		t.Run(n.name, func(t *testing.T) {
			t.Parallel()
			// A pod that is never evicted keeps the kubelet from collecting the lab's only workload image.
			n.start(t, "keeper", "", priority("system-node-critical"))
			for _, s := range steps {
				if !t.Run(s.name, func(t *testing.T) { n.calm(t); s.run(n, t) }) {
					return
				}
			}
		})
	}
}

type change = func(*corev1.Pod)

func priority(class string) change { return func(p *corev1.Pod) { p.Spec.PriorityClassName = class } }

func storageOf(quantity string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceEphemeralStorage: resource.MustParse(quantity)}
}

// start runs a script in a pod that has an emptyDir at /work, and then keeps the pod running.
func (n node) start(t *testing.T, name, script string, changes ...change) *corev1.Pod {
	t.Helper()
	pod := lab.NewPod(name+"-"+n.name, n.name, "set -e; trap 'exit 0' TERM; echo started\n"+script+"\nsleep 3600 & wait")
	pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
	pod.Spec.Volumes = []corev1.Volume{{Name: "work", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "work", MountPath: "/work"}}
	for _, apply := range changes {
		apply(pod)
	}
	pod = lab.Create(t, pod)
	t.Cleanup(func() { lab.Run(t, "kubectl", "delete", "pod", "-n", pod.Namespace, pod.Name, "--timeout=5m") })
	return pod
}

func (n node) calm(t *testing.T) {
	t.Helper()
	lab.Run(t, "kubectl", "wait", "--for=condition=DiskPressure=false", "--timeout=5m", "node/"+n.name)
}

type sum struct{ Bytes, Inodes int64 }

type podReport struct {
	UID                                      string
	Held, KubeletSees, DeletedOpen, InMemory sum
	Folders                                  []struct {
		sum
		Kind, Path, Method string
		Files              []struct {
			Name   string
			Holder struct{ Name string }
		}
	}
}

type report struct {
	Filesystems []struct {
		Roles                         []string
		CapacityBytes, AvailableBytes int64
		NoPod, UnusedImages           sum
	}
	Pods []podReport
}

// awaitReport waits until the agent's /debug/disk satisfies a check.
func (n node) awaitReport(t *testing.T, check func(report) error) {
	t.Helper()
	lab.Eventually(t, func() error {
		r, err := lab.Debug[report](n.name, "disk")
		if err != nil {
			return err
		}
		return check(r)
	})
}

func (n node) awaitPodReport(t *testing.T, pod *corev1.Pod, want func(podReport) bool) (found podReport) {
	t.Helper()
	n.awaitReport(t, func(r report) error {
		if i := slices.IndexFunc(r.Pods, func(p podReport) bool { return p.UID == string(pod.UID) }); i >= 0 {
			found = r.Pods[i]
			if want(found) {
				return nil
			}
		}
		return fmt.Errorf("the agent has %+v for %s", found, pod.Name)
	})
	return found
}

func (n node) isWarning(cause string) func(*epitaphv1.Event) bool {
	return func(e *epitaphv1.Event) bool {
		w := e.GetFilesystemWarning()
		return e.GetNode() == n.name && w.GetCause() == cause && w.GetResource() == "ephemeral-storage" && !w.GetCleared()
	}
}

func events(t *testing.T, selector string) []corev1.Event {
	t.Helper()
	list, err := lab.Client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{FieldSelector: selector})
	lab.Check(t, err)
	return list.Items
}

// awaitMessage waits for an Event of Epitaph's that has each of the parts.
func awaitMessage(t *testing.T, subject, reason string, parts ...string) {
	t.Helper()
	lab.Eventually(t, func() error {
		var messages []string
		for _, event := range events(t, "source=epitaph,reason="+reason+",involvedObject.name="+subject) {
			messages = append(messages, event.Message)
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(event.Message, part) }) {
				t.Logf("%s: %s", reason, event.Message)
				return nil
			}
		}
		return fmt.Errorf("%s has no %s with %q among %q", subject, reason, parts, messages)
	})
}

func (n node) metrics() string { return "10.77.0.1" + strings.TrimPrefix(n.name, "node") + ":9472" }
