//go:build lab

package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const no, unknown = api.RetryableFalse, api.RetryableUnknown

// The demo's pods run on node1, with Linux 6.12.
func testDemoDeaths(t *testing.T, watcher *lab.Watcher) {
	lab.Run(t, "kubectl", "apply", "-f", lab.Repo+"/e2e/demo/deaths.yaml", "-f", lab.Repo+"/e2e/demo/job.yaml")

	lab.AwaitVerdict(t, "oom", api.ContainerOOM, "kernel", no,
		`^Container "main" reached its memory limit of 32 MiB, and the kernel killed process "dd"\.`)
	lab.AwaitVerdict(t, "segfault", api.Crashed, "kernel", unknown, `process "sh" died of SIGSEGV at address 0x[0-9a-f]+\. .* overflowed its stack of 64 KiB`)
	lab.AwaitVerdict(t, "disk", api.StorageLimitExceeded, "kubelet", no,
		`^Evicted because emptyDir "work" grew to 48 MiB, past its sizeLimit of 20 MiB\. The file "export\.csv" took 48 MiB\.`) // the kubelet's kill may or may not follow a SIGTERM

	watcher.Await(t, func(e *epitaphv1.Event) bool { return e.GetPod().GetName() == "disk" && e.GetStorageOverrun() != nil })
	watcher.Await(t, func(e *epitaphv1.Event) bool {
		return e.GetPod().GetName() == "oom" && e.GetContainerExit().GetFatalSignal().GetOomKill() != nil
	})
	watcher.Await(t, func(e *epitaphv1.Event) bool { return e.GetPodVerdict().GetReasonCode() == "StorageLimitExceeded" })
}

// These run on node2, with Linux 6.1.
func testOddDeaths(t *testing.T, _ *lab.Watcher) {
	// One at a time, because they share node2's only CPU with the aggregator.
	start := func(pod *corev1.Pod) {
		lab.Create(t, pod)
		lab.AwaitPod(t, pod.Name, func(p *corev1.Pod) bool { return p.Status.Phase != corev1.PodPending })
	}
	odd := lab.NewPod("odd-file", "node2", `dd if=/dev/zero of=/work/$(printf 'caf\351\033') bs=1M count=3; sleep 3600`)
	odd.Spec.Volumes = []corev1.Volume{{Name: "work", VolumeSource: corev1.VolumeSource{
		EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))},
	}}}
	odd.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "work", MountPath: "/work"}}
	start(odd)
	start(lab.NewPod("odd-process", "node2", `printf 'caf\351' > /proc/self/comm; `+lab.Overflow))
	start(lab.NewPod("chosen-137", "node2", "exit 137"))
	shared := lab.NewPod("shared-pids", "node2", "("+lab.Overflow+"); exit $?")
	shared.Spec.ShareProcessNamespace = new(true)
	start(shared)
	restarting := lab.NewPod("restarting", "node2", "[ -e /work/ran ] && exec sleep 3600; touch /work/ran; exit 3")
	restarting.Spec.RestartPolicy = corev1.RestartPolicyAlways
	restarting.Spec.Volumes = odd.Spec.Volumes
	restarting.Spec.Containers[0].VolumeMounts = odd.Spec.Containers[0].VolumeMounts
	start(restarting)
	probed := lab.NewPod("probed", "node2", "trap 'exit 1' TERM; touch /tmp/trapped; sleep 3600 & wait")
	probed.Spec.Containers[0].LivenessProbe = &corev1.Probe{
		ProbeHandler:     corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"test", "!", "-e", "/tmp/trapped"}}},
		FailureThreshold: 1, TimeoutSeconds: 60,
	}
	start(probed)

	lab.AwaitVerdict(t, "odd-process", api.Crashed, "kernel", unknown, `process "caf\\xe9" died of SIGSEGV`)
	lab.AwaitVerdict(t, "chosen-137", api.ApplicationError, "application", unknown, `exited by itself with code 137`)
	lab.AwaitVerdict(t, "shared-pids", api.Crashed, "application", unknown,
		`died of SIGSEGV, and process "sh" passed that on as exit code 139`)
	lab.AwaitVerdict(t, "probed", api.ProbeFailed, "kubelet", unknown, `failed its liveness probe`)
	lab.AwaitVerdict(t, "odd-file", api.StorageLimitExceeded, "kubelet", no, `The file "caf\\xe9\\x1b" took 3 MiB`)
	lived := lab.AwaitPod(t, "restarting", func(p *corev1.Pod) bool {
		return strings.Contains(p.Annotations[api.RestartReasonAnnotation], "exited by itself with code 3")
	})
	if reason := lived.Annotations[api.PodReasonAnnotation]; reason != "" {
		t.Errorf("a living pod has the termination reason %q", reason)
	}

	type folder struct {
		Kind, Path, Method string
		Bytes              int64
	}
	type pod struct {
		Name    string
		Folders []folder
	}
	lab.Eventually(t, func() error {
		disk, err := lab.Debug[struct{ Pods []pod }]("node2", "disk")
		lab.Check(t, err)
		kinds := map[string]bool{}
		for _, f := range disk.Pods[slices.IndexFunc(disk.Pods, func(p pod) bool { return p.Name == "restarting" })].Folders {
			if du := lab.SSH(t, "node2", "du -sB1 "+f.Path); f.Method != "ebpf" || !strings.HasPrefix(du, fmt.Sprint(f.Bytes, "\t")) {
				return fmt.Errorf("the agent has %+v, and du says %s", f, du)
			}
			kinds[f.Kind] = true
		}
		if !kinds["emptyDir"] || !kinds["logs"] || !kinds["layer"] {
			return fmt.Errorf("the agent has %+v", disk)
		}
		return nil
	})
}

// A pod dies while no aggregator runs, and then its agent is killed too.
func testReplay(t *testing.T, _ *lab.Watcher) {
	scale := func(replicas string) {
		lab.Run(t, "kubectl", "-n", lab.Namespace, "scale", "deployment/epitaph-aggregator", "--replicas", replicas)
	}
	scale("0")
	lab.AwaitSource(t, "node1", "uplink", "degraded", "no ready endpoint")
	lab.Create(t, lab.NewPod("unheard", "node1", lab.Overflow))
	lab.AwaitPod(t, "unheard", lab.InPhase(corev1.PodFailed))
	lab.SSH(t, "node1", "kill -9 $(pidof epitaph-agent)")
	scale("1")
	lab.AwaitVerdict(t, "unheard", api.Crashed, "kernel", api.RetryableUnknown, "died of SIGSEGV")
	lab.Eventually(t, func() error {
		if held := lab.Metric(t, "10.77.0.11:9472", "epitaph_agent_spool_events"); held != 0 {
			return fmt.Errorf("node1's spool holds %v events", held)
		}
		return nil
	})
}
