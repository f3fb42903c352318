//go:build lab

package verdicts

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

// dies is a scenario in which a pod needs no help.
func dies(name, node, script string, code api.ReasonCode, fault api.Fault, pattern string, changes ...change) scenario {
	return scenario{name, node, func(t *testing.T, s scene) { lab.AwaitRecord(t, s.create(t, script, changes...), code, fault, pattern) }}
}

const noHandler = `Its main process "sleep" has no handler for SIGTERM, so the kernel dropped that\.$`

func failingProbe() *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{
			Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "until [ -e /tmp/up ]; do sleep 1; done; echo no database; exit 1"}},
		},
		FailureThreshold: 1, TimeoutSeconds: 120,
	}
}

func demandNoTrace(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	if records, events := lab.PodRecords(t, "record.podUID="+string(pod.UID)), lab.OurEvents(t, pod.Name); len(records)+len(events) > 0 {
		t.Errorf("got the records %+v and the Events %v", records, events)
	}
}

var containerScenarios = []scenario{
	dies("chosen-137", "node1", "exit 137", api.ApplicationError, api.FaultWorkload,
		`^Container "main" exited by itself with code 137, after \S+ m?s\. It wrote no output at all\.$`),
	dies("fifty-ms", "node2", "usleep 50000; exit 3", api.ApplicationError, api.FaultWorkload,
		`exited by itself with code 3, after \S+ m?s\. It wrote no output at all\.$`),
	dies("wrapper", "node2", "("+lab.Overflow+"); exit $?", api.Crashed, api.FaultWorkload,
		`died of SIGSEGV, and process "sh" passed that on as exit code 139\. The crash was at busybox`),
	dies("init-crash", "node1", "true", api.Crashed, api.FaultWorkload, `^Init container "setup" crashed: process "sh" died of SIGSEGV`,
		func(p *corev1.Pod) { p.Spec.InitContainers = []corev1.Container{container("setup", lab.Overflow)} }),
	dies("no-command", "node2", "", api.StartError, api.FaultWorkload, `^Container "main" could not be started: exec: "/missing"`,
		func(p *corev1.Pod) { p.Spec.Containers[0].Command = []string{"/missing"} }),
	dies("oom-v1", "node2", "exec "+hog, api.ContainerOOM, api.FaultWorkload,
		`memory limit of 32 MiB, and the kernel killed process "dd"\.`, limit("memory", "32Mi")),
	dies("pod-oom", "node1", "exec "+hog, api.PodOOM, api.FaultWorkload, `the pod reached its memory limit of 48 MiB`,
		func(p *corev1.Pod) { p.Spec.Resources = &corev1.ResourceRequirements{Limits: amount("memory", "48Mi")} }),
	dies("liveness", "node1", stubborn, api.ProbeFailed, api.FaultWorkload,
		`failed its liveness probe, and the kubelet stopped it\. It did not exit, and was killed \S+ s after SIGTERM\. `+noHandler,
		func(p *corev1.Pod) { p.Spec.Containers[0].LivenessProbe = failingProbe() }),
	dies("startup", "node2", polite, api.ProbeFailed, api.FaultWorkload,
		`failed its startup probe, and the kubelet stopped it\.$`,
		func(p *corev1.Pod) {
			p.Spec.Containers[0].StartupProbe = failingProbe()
			p.Spec.TerminationGracePeriodSeconds = new(int64(60))
		}),
	dies("pod-deadline", "node2", polite, api.DeadlineExceeded, api.FaultWorkload, `^The pod ran past its activeDeadlineSeconds of 30\.`,
		func(p *corev1.Pod) { p.Spec.ActiveDeadlineSeconds = new(int64(30)) }),
	dies("too-big", "node1", "true", api.AdmissionRejected, api.FaultNode,
		`^The kubelet of node node1 refused to run this pod \(OutOfcpu: .*cpu`, limit("cpu", "64")),
	dies("layer-limit", "node2", "dd if=/dev/zero of=/tmp/f bs=1M count=9; "+stubborn, api.StorageLimitExceeded, api.FaultWorkload,
		`ephemeral-storage limit of 4 MiB\.`, limit("ephemeral-storage", "4Mi")),

	{"clean", "node1", func(t *testing.T, s scene) {
		pod := s.create(t, "exit 0", func(p *corev1.Pod) {
			p.Spec.InitContainers = []corev1.Container{container("proxy", stubborn)} // it will be killed, which is nobody's fault
			p.Spec.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		})
		lab.AwaitVerdict(t, pod.Name, api.Completed, "application", api.RetryableFalse, `^Container "main" exited by itself with code 0`)
		demandNoTrace(t, pod)
	}},
	{"tini", "node1", func(t *testing.T, s scene) {
		binary := t.TempDir() + "/threads"
		lab.Run(t, "go", "build", "-o", binary, "./testdata/threads")
		lab.SSH(t, s.node, "mkdir -p /opt/t")
		lab.Upload(t, s.node, binary, "/opt/t/threads")
		lab.Upload(t, s.node, "/usr/bin/tini-static", "/opt/t/tini") // the host's, since Debian sid has no static one
		lab.AwaitRecord(t, s.create(t, "ulimit -c 0; exec /work/tini /work/threads", hostFolder("/opt/t")), api.Crashed, api.FaultWorkload,
			`process "threads" died of SIGABRT, and process "tini" passed that on as exit code 134\. Its last error is an exception or a panic\.$`)
	}},
	{"exec", "node1", func(t *testing.T, s scene) {
		pod := s.start(t, "touch /tmp/up; until [ -e /tmp/end ]; do sleep 1; done; exit 5",
			func(p *corev1.Pod) { p.Spec.Containers[0].ReadinessProbe = failingProbe() })
		lab.Check(t, lab.Fails("exit code 139", "kubectl", "exec", pod.Name, "--", "sh", "-c", lab.Overflow))
		_, _ = lab.Try(nil, "kubectl", "exec", pod.Name, "--", "touch", "/tmp/end") // the container may end under it
		lab.AwaitRecord(t, pod, api.ApplicationError, api.FaultWorkload, `exited by itself with code 5`)
	}},
	{"host-kill", "node2", func(t *testing.T, s scene) {
		pod := s.create(t, stubborn)
		killFromHost(t, pod.Name)
		lab.AwaitRecord(t, pod, api.Killed, api.FaultOperator, `was killed by SIGKILL from process "bash" \(PID \d+\) on the node`)
	}},
	{"child-oom", "node2", func(t *testing.T, s scene) { // cgroup v1 kills only the one process
		pod := s.create(t, hog+"; sleep 8; exit 4", limit("memory", "32Mi"))
		lab.AwaitEvent(t, pod.Name, "ProcessOOMKilled")
		r := lab.AwaitRecord(t, pod, api.ApplicationError, api.FaultWorkload, `exited by itself with code 4`).Record
		if len(r.Timeline) == 0 || !strings.Contains(r.Timeline[0].What, `killed process "dd"`) {
			t.Errorf("the timeline is %+v", r.Timeline)
		}
	}},
	{"own-limit", "node1", func(t *testing.T, s scene) {
		pod := s.job(t, s.pod("trap 'exit 0' TERM; dd if=/dev/zero of=/work/f bs=1M count=4; sleep 3600 & wait",
			work(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))}})))
		lab.AwaitRecord(t, pod, api.StorageLimitExceeded, api.FaultWorkload, `emptyDir "work" grew to 4 MiB, past its sizeLimit of 1 MiB`)
	}},
	{"job-oom", "node1", func(t *testing.T, s scene) {
		pod := s.job(t, s.pod("exec "+hog, limit("memory", "32Mi")))
		lab.AwaitRecord(t, pod, api.ContainerOOM, api.FaultWorkload, "32 MiB")
		s.demandNoRetry(t)
		lab.AwaitEvent(t, s.name, "ContainerOOM")
	}},
	{"clean-loop", "node2", func(t *testing.T, s scene) {
		r := lab.AwaitRecord(t, s.create(t, "exit 0", always), api.Completed, api.FaultNone,
			`a clean-exit loop, not a crash\. The kubelet now waits \d+ s before each start, so it loses \d+% of its time to back-off\.$`).Record
		if !r.Restart {
			t.Errorf("got %+v", r)
		}
	}},
	{"crash-loop", "node2", func(t *testing.T, s scene) {
		pod := s.create(t, lab.Overflow, always)
		lab.AwaitRecord(t, pod, api.Crashed, api.FaultWorkload, "SIGSEGV")
		lab.Eventually(t, func() error {
			if attempts := lab.PodRecords(t, "record.podName="+pod.Name)[0].Record.Containers[0].Attempts; len(attempts) < 2 || attempts[0].Signal != "SIGSEGV" {
				return fmt.Errorf("the attempts are %+v", attempts)
			}
			return nil
		})
	}},
	{"static", "node1", func(t *testing.T, s scene) {
		lab.SSH(t, s.node, `cat > /etc/kubernetes/manifests/static.yaml <<EOF
# YAML
{apiVersion: v1, kind: Pod, metadata: {name: static}, spec: {containers: [{name: main, image: "`+lab.Image+`", command: [sh, -c, "sleep 5; exit 6"]}]}}
EOF`)
		t.Cleanup(func() { lab.SSH(t, s.node, "rm /etc/kubernetes/manifests/static.yaml") })
		mirror := lab.AwaitPod(t, "static-node1", func(*corev1.Pod) bool { return true })
		lab.AwaitRecord(t, mirror, api.ApplicationError, api.FaultWorkload, `exited by itself with code 6`)
	}},
}
