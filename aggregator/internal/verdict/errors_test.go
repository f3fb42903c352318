package verdict

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func wrote(tail string) piece {
	return func(e *evidence.Evidence) {
		parsed := &epitaphv1.LogTail{}
		if err := prototext.Unmarshal([]byte(tail), parsed); err != nil {
			panic(err)
		}
		e.LogTails = map[string]*epitaphv1.LogTail{"id": parsed}
	}
}

func loggedClass(class, more string) piece {
	return wrote(`lines: "a private line" headline: "a private headline" error {fingerprint: "0a1b2c3d" class: "` + class + `" ` + more + `}`)
}

func memoryLimit(size string) change {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Limits["memory"] = resource.MustParse(size) }
}

type errorCase struct {
	death
	wanted
}

func errorCases() map[string]errorCase {
	const (
		own, failed = api.FaultWorkload, api.ApplicationError
		refused     = `facts {connection {kind: "Refused" peer: "10.0.0.1:5432" milliseconds_before: 20}}`
		closed      = `facts {connection {kind: "Closed" peer: "10.0.0.1:5432" milliseconds_before: `
		oom         = `exit_code: 137 fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_CONTAINER victim {name: "java"}}} `
		idle        = ` facts {activity {state: "Idle" seconds: 50 waits_in: "FileLock" process: "psql"}}`
	)
	exits := func(facts string, pieces ...piece) death {
		return death{pod: failedPod(1, memoryLimit("1Gi")), exit: "exit_code: 1 " + facts, pieces: pieces}
	}
	late := func(facts string, pieces ...piece) death {
		return death{pod: failedPod(1, deleting), exit: stopped + facts, pieces: append(pieces, job(batchv1.JobSpec{ActiveDeadlineSeconds: new(int64(60))}))}
	}
	probe := func(facts string) death {
		return death{pod: failedPod(1, probed), exit: stopped + facts, pieces: []piece{
			event("Killing", "kubelet", "Container main failed liveness probe", 60),
			event("Unhealthy", "kubelet", `Liveness probe failed: Get "http://10.0.0.9:8081/": dial tcp 10.0.0.9:8081: connect: connection refused`, 60),
		}}
	}
	inInit := late("", wrote(`lines: "waiting"`))
	pod := inInit.pod
	pod.Spec.InitContainers, pod.Spec.Containers = pod.Spec.Containers, []corev1.Container{{Name: "app"}}
	pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses = pod.Status.ContainerStatuses, []corev1.ContainerStatus{{Name: "app"}}
	jvm := loggedClass(api.ClassHeap, `runtime: "JVM"`)
	const probeRefused = "(connection refused), and the kubelet stopped it."

	return map[string]errorCase{
		"a class":                    {exits("", loggedClass(api.ClassNameNotResolved, "")), wanted{failed, own, "not resolved in DNS.", "cluster's DNS"}},
		"an old one":                 {exits("", loggedClass(api.ClassTimeout, "milliseconds_before: 300000")), wanted{failed, own, "5 min before the end, says that something timed out.", "last words"}},
		"no output":                  {exits("", loggedClass(api.ClassNoOutput, "")), wanted{failed, own, "It wrote no output at all.", "log to stdout"}},
		"a refusal":                  {exits(refused, loggedClass(api.ClassNoOutput, "")), wanted{failed, own, "to 10.0.0.1:5432 was refused, 20 ms before the end.", "peer is up"}},
		"and a bug":                  {exits(refused, loggedClass(api.ClassUnhandledException, "milliseconds_before: 900")), wanted{failed, own, "the end.", "Fix or handle"}},
		"and a limit":                {exits(`facts {limit {kind: "OpenFiles" milliseconds_before: 900}}`, loggedClass(api.ClassTimeout, "")), wanted{failed, own, "the end.", "ulimit -n"}},
		"a close":                    {exits(closed + `20}}`), wanted{failed, own, "was closed by the peer, 20 ms before the end.", "peer"}},
		"an idle connection's close": {exits(closed+`8000}}`, loggedClass(api.ClassNoOutput, "")), wanted{failed, own, "It wrote no output at all.", "log to stdout"}},
		"a port in use":              {exits(`facts {limit {kind: "PortInUse" subject: "8080"}}`), wanted{failed, own, "the end.", "port"}},
		"millibytes": {
			death{pod: failedPod(137, memoryLimit("128m")), exit: oom}, wanted{api.ContainerOOM, own, "thousandths of a byte.", "128Mi"},
		},
		"a traceback after a GPU's fault": {
			exits(`facts {node_fault {cause: "gpu-fault" kind: "xid-48" tie: "process" milliseconds_before: 900}} `, loggedClass(api.ClassUnhandledException, "")),
			wanted{failed, api.FaultNode, "before.", "Retry"},
		},

		"a default heap": {exits("", jvm), wanted{failed, own, "limit of 1 GiB. Its command and environment set no size, and the default is about 256 MiB.", "-Xmx768m"}},
		"a large heap":   {exits(`facts {heap {runtime: "JVM" max_percent: 75}}`, jvm), wanted{failed, own, "768 MiB that it is set to. It was not killed at its memory limit of 1 GiB.", "together"}},
		"Node's heap as process 1": {
			death{pod: failedPod(139, memoryLimit("1Gi")), exit: `exit_code: 139 fatal_signal {number: 11 origin: ORIGIN_KERNEL}`, pieces: []piece{loggedClass(api.ClassHeap, `runtime: "Node"`)}},
			wanted{api.Crashed, own, "limit of 1 GiB.", "--max-old-space-size=768"},
		},
		"a heap above the limit": {
			death{pod: failedPod(137, memoryLimit("1Gi")), exit: oom + `facts {heap {runtime: "JVM" max_bytes: 3221225472}}`},
			wanted{api.ContainerOOM, own, "set to 3 GiB, which that limit cannot hold.", "Set -Xmx768m, or raise the memory limit to 4Gi."},
		},
		"native memory": {
			death{pod: failedPod(137, memoryLimit("1Gi")), exit: oom + `facts {heap {runtime: "JVM" max_percent: 25}}`},
			wanted{api.ContainerOOM, own, "at least 768 MiB was outside it.", "larger heap would not help"},
		},
		"another process than the JVM": {
			death{pod: failedPod(137, memoryLimit("1Gi")), exit: strings.Replace(oom, "java", "sort", 1) + `facts {heap {runtime: "JVM" max_percent: 100}}`},
			wanted{api.ContainerOOM, own, `"sort".`, "Raise the container's"},
		},

		"a hang":        {late(idle, wrote(`lines: "a" milliseconds_before: 57000`)), wanted{api.DeadlineExceeded, own, `"psql" was waiting for a lock on a file.`, "waiting for"}},
		"slow progress": {late(idle, wrote(`lines: "a" milliseconds_before: 7000`)), wanted{api.DeadlineExceeded, own, "but kept writing.", "working or waiting"}},
		"work":          {late(` facts {activity {state: "Busy" seconds: 60 millicores: 900}}`), wanted{api.DeadlineExceeded, own, "900 millicores over its last 60 s.", "Raise activeDeadline"}},
		"thrashing until its deadline": {
			late(` facts {activity {state: "Thrashing" seconds: 40 stalled_percent: 70}}`), wanted{api.DeadlineExceeded, own, "70% of that time.", "Raise the memory limit"},
		},
		"a frozen volume": {
			late(` facts {activity {state: "Idle" seconds: 50 waits_in: "Filesystem" process: "dd" uninterruptible: true}}`),
			wanted{api.DeadlineExceeded, own, "in a sleep that no signal interrupts.", "Check the storage"},
		},
		"a hang in its shutdown": {
			death{pod: failedPod(137, deleting), exit: killedLate + ` facts {shutdown {state: "Idle" seconds: 28 waits_in: "Connection" process: "app"}}`},
			wanted{api.Deleted, api.FaultOperator, "waiting for a connection.", "end that wait"},
		},
		"a wait in init":  {inInit, wanted{api.DeadlineExceeded, own, `init container "main" had not finished.`, "never started"}},
		"the wrong port":  {probe(` facts {listening: "[::]:9090"}`), wanted{api.ProbeFailed, own, "asks port 8081, and it listened on port 9090.", "Point the probe"}},
		"loopback":        {probe(` facts {listening: "127.0.0.1:8081"}`), wanted{api.ProbeFailed, own, "listened on 127.0.0.1:8081.", "every address"}},
		"a late listener": {probe(` facts {listening: "0.0.0.0:80" listening: "0.0.0.0:8081"}`), wanted{api.ProbeFailed, own, probeRefused, "startupProbe"}},
		"a server that crashed long ago": {
			probe(` child_crash {signal: 6 process {name: "httpd"} before_exit {seconds: 900}}`), wanted{api.ProbeFailed, own, "15 min before.", "Start with the crash"},
		},

		"inodes":  {exits(`facts {limit {kind: "Inodes" limit: 40 mount {kind: "volume" name: "pv"}}}`), wanted{failed, own, `All 40 inodes of volume "pv" were in use.`, "fewer files"}},
		"inotify": {exits(`facts {limit {kind: "InotifyInstances" limit: 128}}`), wanted{failed, api.FaultUnknown, "the end.", "max_user_instances"}},
	}
}

func TestTheErrorTheConnectionOrTheWait(t *testing.T) {
	for name, c := range errorCases() {
		c.demand(t, name, c.judge(t))
	}
}

func TestEachClassHasItsOwnWordsAndEarnsNoRetry(t *testing.T) {
	var sentences []string
	for _, class := range api.Classes {
		v := death{pod: failedPod(1), exit: "exit_code: 1", pieces: []piece{loggedClass(class, "")}}.judge(t)
		if strings.HasSuffix(v.Reason, " .") || slices.Contains(sentences, v.Reason) || v.Retryable != api.RetryableUnknown || v.Facts.GetError().GetClass() != class {
			t.Errorf("%s: got %+v", class, v)
		}
		if strings.Contains(v.Reason+v.Advice+v.Facts.String(), "private") || v.LastWords.Headline != "a private headline" {
			t.Errorf("%s: the headline is not in the last words alone: %+v", class, v)
		}
		sentences = append(sentences, v.Reason)
	}
}

func TestAVerdictWaitsForWordsThatAreOnTheirWay(t *testing.T) {
	d := death{pod: failedPod(1), exit: "exit_code: 1 words_follow: true"}
	if !d.judge(t).Tentative {
		t.Error("it does not wait")
	}
	d.pieces = []piece{wrote("")}
	if d.judge(t).Tentative {
		t.Error("it waits although they came, and were none")
	}
}

func TestAnInitContainerThatADeadlineStopsHasLastWords(t *testing.T) {
	if words := errorCases()["a wait in init"].judge(t).LastWords; words == nil || words.Container != "main" {
		t.Errorf("got %+v", words)
	}
}
