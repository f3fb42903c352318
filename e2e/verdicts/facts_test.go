//go:build lab

package verdicts

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

// TestFacts provokes what stands behind an exit. The last group makes faults that every failing pod of the node would mention.
func TestFacts(t *testing.T) {
	play(t, "pods", *mostAtOnce, slices.Concat(memoryScenarios, limitScenarios, wordScenarios, obstacleScenarios))
	t.Run("programs", func(t *testing.T) {
		loadRuntimes(t)
		play(t, "real", 2, slices.Concat(stallScenarios, runtimeScenarios))
	})
	play(t, "secrets", 1, secretScenarios) // one of them replaces an agent
	play(t, "faults of the node", 1, faultScenarios)
}

// awaitWhy waits until the plugin's answer matches a pattern.
func awaitWhy(t *testing.T, pattern string, args ...string) (answer string) {
	t.Helper()
	lab.Eventually(t, func() (err error) {
		answer, err = lab.Try(nil, lab.Repo+"/bin/kubectl-epitaph", append([]string{"why"}, args...)...)
		return lab.Unless(err == nil && regexp.MustCompile(pattern).MatchString(answer), "want %q, got %s, %v", pattern, answer, err)
	})
	t.Log(answer)
	return answer
}

func inMemory(size string) change {
	return work(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory, SizeLimit: new(resource.MustParse(size))}})
}

func readOnlyRoot(p *corev1.Pod) {
	p.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{ReadOnlyRootFilesystem: new(true)}
}

// prepared has an init container make the command, /work/program.
func prepared(script string) change {
	return func(p *corev1.Pod) {
		work(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})(p)
		prepare := container("prepare", "cd /work; "+script+"; chmod +x program")
		prepare.VolumeMounts = p.Spec.Containers[0].VolumeMounts
		p.Spec.InitContainers = []corev1.Container{prepare}
		p.Spec.Containers[0].Command = []string{"/work/program"}
	}
}

const plainExit = `exited by itself with code 1, after [^ ]+( m?s)?\.( Its last error[^.]*\.| It wrote no output at all\.)?$`

var limitScenarios = []scenario{
	{"full-shm", "node1", func(t *testing.T, s scene) {
		pod := s.create(t, "dd if=/dev/zero of=/dev/shm/f bs=1M count=70; rm /dev/shm/f; exit 1")
		r := lab.AwaitRecord(t, pod, api.ApplicationError, api.FaultWorkload, `"dd" ran out of space on /dev/shm, which has 64 MiB`).Record
		if r.Facts.Limit.Kind != api.LimitNoSpace || r.Facts.Limit.Limit != 64<<20 {
			t.Errorf("got %+v", r.Facts.Limit)
		}
		awaitWhy(t, `"advice": "Give /dev/shm more than 64 MiB`, pod.Name, "-o", "json")
	}},
	dies("full-emptydir", "node2", "dd if=/dev/zero of=/work/f bs=1M count=9; rm /work/f; exit 1", api.ApplicationError, api.FaultWorkload,
		`ran out of space on emptyDir "work", which has 8 MiB`, inMemory("8Mi")),
	dies("survived-limit", "node2", "touch /f; sleep 12; exit 1", api.ApplicationError, api.FaultWorkload, plainExit, readOnlyRoot),
	dies("read-only-root", "node1", "touch /f", api.ApplicationError, api.FaultWorkload, `tried to write to the read-only root filesystem`, readOnlyRoot),
	dies("read-only-volume", "node2", "touch /work/f", api.ApplicationError, api.FaultWorkload, `read-only mount "/work"`,
		inMemory("1Mi"), func(p *corev1.Pod) { p.Spec.Containers[0].VolumeMounts[0].ReadOnly = true }),
	dies("other-machine", "node1", "", api.StartError, api.FaultWorkload, `/work/program is built for the architecture arm64, and the node is amd64\.$`,
		prepared(`head -c 200 /bin/busybox > program; printf '\267' | dd of=program bs=1 seek=18 conv=notrunc`)),
	dies("no-interpreter", "node2", "", api.StartError, api.FaultWorkload, `needs the interpreter "/usr/bin/python3"`,
		prepared(`echo '#!/usr/bin/python3' > program`)),
	{"traceback", "node1", func(t *testing.T, s scene) {
		pod := s.create(t, `nc 127.0.0.1 5432; printf 'Traceback (most recent call last):\n  File "etl.py", line 7\nKeyError: 1\n'; seq 50; exit 1`)
		lab.AwaitRecord(t, pod, api.ApplicationError, api.FaultWorkload, `Its last error is an exception or a panic\.`)
		awaitWhy(t, `^Pod .*\n  KeyError: 1 \[File "etl.py", line 7\]\n`, pod.Name)
	}},
	dies("hang", "node2", "echo waiting; mkfifo /tmp/lock; cat /tmp/lock; exit", api.DeadlineExceeded, api.FaultWorkload,
		`had been idle for .*, and last wrote .* Its process "cat" was waiting for a pipe\.`, func(p *corev1.Pod) {
			p.Spec.ActiveDeadlineSeconds = new(int64(120))
			p.Spec.TerminationGracePeriodSeconds = new(int64(2))
		}),
	{"pid-limit", "node2", func(t *testing.T, s scene) {
		pod := s.start(t, "touch /tmp/up; until [ -e /tmp/go ]; do sleep 1; done; for i in $(seq 40); do sleep 100 & done; wait")
		onNode(t, pod.Name, "echo 30 > /sys/fs/cgroup/pids/kubepods/besteffort/pod"+string(pod.UID)+"/pids.max; touch /proc/$pid/root/tmp/go")
		lab.AwaitRecord(t, pod, api.ApplicationError, api.FaultWorkload, `was refused a fork at the limit of 30 processes`)
	}},
	{"crash-site", "node1", func(t *testing.T, s scene) {
		binary := t.TempDir() + "/nilwrite"
		lab.Run(t, "go", "build", "-o", binary, "./testdata/nilwrite")
		lab.SSH(t, s.node, "mkdir -p /opt/t")
		lab.Upload(t, s.node, binary, "/opt/t/nilwrite")
		pod := s.create(t, "ulimit -c 0; cp /work/nilwrite /tmp; /tmp/nilwrite; exit $?", hostFolder("/opt/t"))
		lab.AwaitRecord(t, pod, api.Crashed, api.FaultWorkload, `The crash was at nilwrite\+0x[0-9a-f]+, in main\.store\.$`)
		awaitWhy(t, `\| panic: runtime error: invalid memory address`, pod.Name)
	}},
	dies("crash-then-probe", "node1", "("+lab.Overflow+"); "+stubborn, api.ProbeFailed, api.FaultWorkload,
		`Its process "sh" had crashed with SIGSEGV, .* The crash was at busybox`, func(p *corev1.Pod) { p.Spec.Containers[0].LivenessProbe = failingProbe() }),
	{"hidden-crash", "node2", func(t *testing.T, s scene) {
		pod := s.job(t, s.pod("("+lab.Overflow+") | cat"))
		lab.AwaitRecord(t, pod, api.Completed, api.FaultNone, `exited with code 0, but its process "sh" had crashed with SIGSEGV`)
		lab.AwaitEvent(t, pod.Name, "Completed")
		lab.Run(t, "kubectl", "wait", "--for=condition=Complete", "--timeout=5m", "job/"+s.name)
	}},
	{"sidecar-first", "node1", func(t *testing.T, s scene) {
		pod := s.create(t, "touch /tmp/up; until [ -e /tmp/end ]; do sleep 1; done; exit 1", func(p *corev1.Pod) {
			proxy := container("proxy", "sleep 10; exec "+hog)
			proxy.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			proxy.Resources.Limits = amount("memory", "32Mi")
			p.Spec.InitContainers = []corev1.Container{proxy}
		})
		awaitUp(t, pod)
		restarts := func(p *corev1.Pod) int32 { return p.Status.InitContainerStatuses[0].RestartCount }
		was := restarts(lab.AwaitPod(t, pod.Name, lab.InPhase(corev1.PodRunning)))
		lab.AwaitPod(t, pod.Name, func(p *corev1.Pod) bool {
			return restarts(p) > was || p.Status.InitContainerStatuses[0].State.Terminated != nil
		})
		_, _ = lab.Try(nil, "kubectl", "exec", pod.Name, "-c", "main", "--", "touch", "/tmp/end") // the container may end under it
		lab.AwaitRecord(t, pod, api.ApplicationError, api.FaultWorkload, `Container "proxy" had been killed for lack of memory`)
	}},
	{"one-of-two", "node2", func(t *testing.T, s scene) {
		pod := s.create(t, "sleep 15; exit 3", func(p *corev1.Pod) { p.Spec.Containers = append(p.Spec.Containers, container("other", polite)) })
		awaitWhy(t, `has not ended\n(.*\n)*.*ContainerFailed: Container "main" exited by itself with code 3`, pod.Name)
	}},
	dies("throttled", "node1", "trap 'exit 0' TERM; while :; do :; done", api.ProbeFailed, api.FaultWorkload,
		`Its CPU limit of 100m had throttled it in \d+% of its periods\.$`, limit("cpu", "100m"), func(p *corev1.Pod) {
			p.Spec.Containers[0].LivenessProbe = &corev1.Probe{
				ProbeHandler:        corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"sleep", "10"}}},
				InitialDelaySeconds: 20, FailureThreshold: 1,
			}
		}),
	{"slow-hook", "node2", func(t *testing.T, s scene) {
		pod := s.start(t, "trap 'sleep 100' TERM; touch /tmp/up; sleep 3600 & wait", func(p *corev1.Pod) {
			p.Spec.TerminationGracePeriodSeconds = new(int64(10))
			p.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sleep", "100"}}}}
		})
		remove(t, "pod", pod.Name)
		lab.AwaitRecord(t, pod, api.Deleted, api.FaultOperator, `Its preStop hook had used up the grace period of 10 s\.$`)
	}},
}

// grow takes 1 MiB more each time, in processes that stay.
func grow(times int, pause string) string {
	return fmt.Sprintf("for i in $(seq %d); do dd if=/dev/zero bs=1M count=1 2> /dev/null | sleep 1000 & sleep %s; done; ", times, pause)
}

var memoryScenarios = []scenario{
	{"leak", "node1", func(t *testing.T, s scene) {
		pod := s.create(t, grow(100, "4"), limit("memory", "48Mi"))
		awaitWhy(t, `MemoryGrowing: Container "main" uses .* reaches its memory limit of 48 MiB in`, pod.Name)
		r := lab.AwaitRecord(t, pod, api.ContainerOOM, api.FaultWorkload, `Its use had grown steadily, by .* a minute`).Record
		if r.Facts.Memory.SuggestedLimitBytes != 0 {
			t.Errorf("got %+v", r.Facts.Memory)
		}
		awaitWhy(t, `Memory: +[▁▂].*▄.*█`, pod.Name)
	}},
	{"level-heap-and-cache", "node2", func(t *testing.T, s scene) {
		script := grow(22, "0.5") + "for i in $(seq 55); do head -c 1048576 /dev/zero >> /tmp/cached; sync /tmp/cached; sleep 2; done"
		pod := s.create(t, script, limit("memory", "48Mi"))
		lab.AwaitVerdict(t, pod.Name, api.Completed, "application", api.RetryableFalse, `code 0`)
		demandNoTrace(t, pod)
	}},
	dies("spike", "node2", "sleep 30; exec "+hog, api.ContainerOOM, api.FaultWorkload, `It was a spike`, limit("memory", "32Mi")),
	dies("files", "node1", "dd if=/dev/zero of=/work/f bs=1M count=20; exec "+hog, api.ContainerOOM, api.FaultWorkload,
		`Files in emptyDir "work" held 20 MiB of it\.$`, limit("memory", "32Mi"), inMemory("32Mi")),
	{"exec-oom", "node1", func(t *testing.T, s scene) {
		pod := s.start(t, stubborn, limit("memory", "32Mi"))
		_, _ = lab.Try(nil, "kubectl", "exec", pod.Name, "--", "sh", "-c", hog) // it dies with the container
		lab.AwaitRecord(t, pod, api.ContainerOOM, api.FaultWorkload, `An exec, a probe or a hook had started that process\.$`)
	}},
}

var wordScenarios = []scenario{
	{"words", "node1", func(t *testing.T, s scene) {
		// One stream has it all, since the runtime keeps no order between stdout and stderr.
		pod := s.create(t, `seq 100 >&2; echo "no route to postgres://app:hunter2@db/$((6*7))" >&2; echo "given $((6*8))" > /dev/termination-log; exit 1`)
		answer := awaitWhy(t, `\| given 48\n(.*\n)*.*\| no route to postgres://app:\*\*\*@db/42`, pod.Name)
		if strings.Contains(answer, "| 80\n") || !strings.Contains(answer, "| 99\n") {
			t.Error("that is not the end of the log")
		}
		if elsewhere := lab.Run(t, "kubectl", "get", "podepitaphs,events,pods", "-o", "json"); strings.Contains(elsewhere, "db/42") {
			t.Error("the log is in a record, an Event or an annotation")
		}
		lab.Run(t, "kubectl", "create", "rolebinding", "viewer", "--clusterrole=view", "--user=viewer")
		lab.Run(t, "kubectl", "create", "clusterrolebinding", "watcher", "--clusterrole=epitaph-watcher", "--user=watcher")
		awaitWhy(t, "db/42", pod.Name, "--as=viewer")
		if answer := awaitWhy(t, `last words need the role "view"`, pod.Name, "--as=watcher"); strings.Contains(answer, "db/42") {
			t.Error("a watcher can read the log")
		}
		name := lab.PodRecords(t, "record.podName="+pod.Name)[0].Name
		lab.Run(t, "kubectl", "delete", "podepitaph", name)
		lab.Run(t, "kubectl", "wait", "--for=delete", "--timeout=5m", "podlastwords/"+name)
	}},
	{"words-of-the-deleted", "node2", func(t *testing.T, s scene) {
		s.job(t, s.pod("echo bucket $((6*7)) is missing; exit 1", func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyOnFailure }),
			func(job *batchv1.JobSpec) { job.PodFailurePolicy, job.PodReplacementPolicy = nil, nil })
		lab.Run(t, "kubectl", "wait", "--for=condition=Failed", "--timeout=5m", "job/"+s.name)
		awaitWhy(t, `\| bucket 42 is missing`, "job/"+s.name)
	}},
	{"no-words", "node2", func(t *testing.T, s scene) {
		pod := s.create(t, "echo private | tee /dev/termination-log; exit 1", func(p *corev1.Pod) { p.Labels = map[string]string{api.LastWordsKey: "off"} })
		if lab.AwaitRecord(t, pod, api.ApplicationError, api.FaultWorkload, plainExit).Record.HasLastWords {
			t.Error("it has last words")
		}
	}},
}

// neverRuns is a scenario in which a Job's pod waits until the deadline.
func neverRuns(name string, fault api.Fault, pattern string, changes ...change) scenario {
	return scenario{name, "node1", func(t *testing.T, s scene) {
		pod := s.job(t, s.pod("true", changes...))
		awaitWhy(t, `is waiting to run\n.*`+pattern, "job/"+s.name)
		lab.Run(t, "kubectl", "patch", "job", s.name, "-p", `{"spec": {"activeDeadlineSeconds": 1}}`)
		if r := lab.AwaitRecord(t, pod, api.DeadlineExceeded, fault, `It never ran\. .*`+pattern).Record; strings.Contains(r.Advice, "activeDeadline") {
			t.Errorf("the advice is %q", r.Advice)
		}
	}}
}

var obstacleScenarios = []scenario{
	neverRuns("no-node", api.FaultUnknown, `could not be scheduled: .*Insufficient cpu`, limit("cpu", "64")),
	neverRuns("no-image", api.FaultWorkload, `could not get its image: .*lab.local/absent:1`, func(p *corev1.Pod) {
		p.Spec.Containers[0].Image, p.Spec.Containers[0].ImagePullPolicy = "lab.local/absent:1", corev1.PullNever
	}),
	neverRuns("no-secret", api.FaultWorkload, `needs a Secret that is missing: .*"absent"`,
		work(corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "absent"}})),
	neverRuns("no-configmap", api.FaultWorkload, `needs a ConfigMap that is missing: .*"absent"`, func(p *corev1.Pod) {
		absent := &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "absent"}}
		p.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: absent}}
	}),
	neverRuns("millibytes", api.FaultWorkload, `memory limit of 128m, which is too small to start in`, limit("memory", "128m")),
}

var faultScenarios = []scenario{
	{"io-error", "node1", func(t *testing.T, s scene) {
		// A loop device fails its writes once the tmpfs under it is full.
		lab.SSH(t, s.node, `modprobe loop; mkdir -p /mnt/small /mnt/bad; mount -t tmpfs -o size=8M none /mnt/small
			truncate -s 64M /mnt/small/disk; mkfs.ext4 -q -O ^has_journal /mnt/small/disk; mount -o loop /mnt/small/disk /mnt/bad`)
		bystander := s.also("bystander").start(t, "touch /tmp/up; until [ -e /tmp/end ]; do sleep 1; done; exit 1")
		pod := s.job(t, s.pod("[ ! -e /work/f ] || exec sleep 3600; dd if=/dev/zero of=/work/f bs=1M count=16 conv=fsync", hostFolder("/mnt/bad")))
		lab.AwaitRecord(t, pod, api.ApplicationError, api.FaultNode, `The node had an I/O error on loop\d+, which holds one of its volumes`)
		onNode(t, bystander.Name, "dd if=/dev/zero of=/mnt/bad/g bs=1M count=1 conv=fsync; touch /proc/$pid/root/tmp/end")
		lab.AwaitRecord(t, bystander, api.ApplicationError, api.FaultWorkload, `an I/O error on loop\d+, .* but nothing ties that to this pod\.$`)
		s.demandFreeRetry(t, pod)
		lab.Eventually(t, func() error {
			var ranked struct{ Survived []struct{ Signature string } }
			lab.Check(t, json.Unmarshal([]byte(lab.Run(t, lab.Repo+"/bin/kubectl-epitaph", "panics", "-o", "json")), &ranked))
			return lab.Unless(strings.Contains(fmt.Sprint(ranked), "io-error/failed"), "got %v", ranked)
		})
	}},
	{"gpu", "node1", func(t *testing.T, s scene) {
		// No GPU is at hand. A firewall rule makes the kernel log a driver's words, as far as a prefix of 29 bytes allows.
		failAfter := func(scene scene, xid, pid string) *corev1.Pod {
			pod := scene.start(t, "touch /tmp/up; until [ -e /tmp/end ]; do sleep 1; done; exit 1")
			onNode(t, pod.Name, `rule=(OUTPUT -o lo -p udp --dport 9 -j LOG --log-prefix "NVRM: Xid (3): `+xid+`, pid=`+pid+`,")
				iptables-legacy -A "${rule[@]}"; echo > /dev/udp/127.0.0.1/9; iptables-legacy -D "${rule[@]}"; touch /proc/$pid/root/tmp/end`)
			return pod
		}
		lab.AwaitRecord(t, failAfter(s, "48", "$pid"), api.ApplicationError, api.FaultNode, `a GPU fault \(Xid 48\) on 3 under its process`)
		lab.AwaitRecord(t, failAfter(s.also("own"), "31", "$pid"), api.ApplicationError, api.FaultWorkload, `Its process had caused a GPU fault`)
		lab.AwaitRecord(t, failAfter(s.also("other"), "48", "1"), api.ApplicationError, api.FaultWorkload, `nothing ties that to this pod`)
	}},
	{"conntrack", "node2", func(t *testing.T, s scene) {
		const await = "touch /tmp/up; until [ -e /tmp/go ]; do sleep 1; done; "
		lab.SSH(t, s.node, "modprobe nf_conntrack")
		bystander := s.also("bystander").start(t, await+"exit 1")
		pod := s.start(t, await+`httpd; me=$(hostname -i)
			for i in $(seq 40); do sleep 1000 | nc $me 80 & sleep 0.2; done; exit 1`)
		// The limit also holds for the node's own connections. A new login might not get through, so this one lifts it again.
		onNode(t, pod.Name, `nsenter -t $pid -n iptables-legacy -A OUTPUT -m conntrack --ctstate NEW
			echo 30 > /proc/sys/net/netfilter/nf_conntrack_max; touch /proc/$pid/root/tmp/go
			while [ -e /proc/$pid ]; do sleep 0.2; done
			echo 65536 > /proc/sys/net/netfilter/nf_conntrack_max`)
		// It has filled the table itself.
		lab.AwaitRecord(t, pod, api.ApplicationError, api.FaultWorkload, `The node had a full conntrack table, and dropped its packets`)
		onNode(t, bystander.Name, "touch /proc/$pid/root/tmp/go")
		lab.AwaitRecord(t, bystander, api.ApplicationError, api.FaultWorkload, `code 1`)
	}},
}
