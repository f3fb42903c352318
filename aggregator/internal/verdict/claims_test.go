package verdict

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func TestAnEventAloneEarnsNoRetry(t *testing.T) {
	const lowOnMemory = "The node was low on resource: memory. "
	preempting := event("Preempting", "kubelet", "Preempted in order to admit critical pod", 99)
	probeKill := event("Killing", "kubelet", "Container main failed liveness probe", 99)
	const none = api.ReasonCode("")
	for name, c := range map[string]struct {
		death
		retryable api.Retryable
	}{
		"a voluntary exit":              {death{pod: failedPod(1), exit: "exit_code: 1", pieces: []piece{preempting}, code: api.ApplicationError}, "unknown"},
		"one that is not reported yet":  {death{pod: stillRunning(failedPod(1)), exit: "exit_code: 1", pieces: []piece{preempting}, code: api.ApplicationError}, "unknown"},
		"a pod that runs on":            {death{pod: stillRunning(failedPod(1)), pieces: []piece{preempting}, code: none}, ""},
		"a crash loop":                  {death{pod: failedPod(1, restarted), exit: "exit_code: 1", pieces: []piece{event("DeadlineExceeded", "kubelet", "", 99)}, code: api.ApplicationError}, "unknown"},
		"a probe's kill":                {death{pod: failedPod(1, probed), exit: stopped, pieces: []piece{preempting, probeKill}, code: api.ProbeFailed}, "unknown"},
		"one whose Events were deleted": {death{pod: failedPod(1, probed), exit: stopped, pieces: []piece{preempting}, code: api.Preempted}, "unknown"},
		"no agent":                      {death{pod: failedPod(1), pieces: []piece{preempting}, code: api.Preempted}, "unknown"},
		"a rejection":                   {death{pod: failedPod(1), exit: "exit_code: 1", pieces: []piece{event("OutOfcpu", "kubelet", "", 99)}, code: api.ApplicationError}, "unknown"},
		"a neighbor's pressure":         {death{pod: failedPod(1), exit: "exit_code: 1", pieces: []piece{event("Evicted", "kubelet", lowOnMemory, 99), share("memory", 1, 800)}, code: api.ApplicationError}, "unknown"},
		"a rollout":                     {death{pod: failedPod(1, deleting, always, ownedBy("ReplicaSet")), exit: stopped, pieces: []piece{preempting}, code: api.Deleted}, "true"},

		"the kernel bears it out": {death{pod: stillRunning(failedPod(1)), exit: stopped, pieces: []piece{preempting}, code: api.Preempted}, "true"},
		"so does the pressure, for a pod with a probe": {death{
			pod: stillRunning(failedPod(1, probed)), exit: stopped, pieces: []piece{event("Evicted", "kubelet", lowOnMemory, 99), share("memory", 1, 800)},
			code: api.MemoryPressureEviction,
		}, "true"},
		"a claim against the pod itself": {death{
			pod: stillRunning(failedPod(1)), pieces: []piece{event("Evicted", "kubelet", lowOnMemory, 99), share("memory", 800, 1)},
			code: api.MemoryPressureEviction,
		}, "false"},
	} {
		if v := c.judge(t); v.Code != c.code || v.Retryable != c.retryable {
			t.Errorf("%s: got %+v", name, v)
		}
	}
}

func TestAClaimNamesNoCaller(t *testing.T) {
	byEvent := death{pod: failedPod(1, disruption("EvictionByEvictionAPI")), exit: stopped, pieces: []piece{event("Evicted", "alice", "for fun", 70)}}
	if v := byEvent.judge(t); v.Caller != "unknown" || !strings.Contains(v.Reason, `An Event that names alice as its source says: "for fun".`) {
		t.Errorf("got %+v", v)
	}
	byAnnotation := death{pod: failedPod(1, deleting), exit: stopped, pieces: []piece{caller("mallory")}}
	byAnnotation.pod.Annotations = map[string]string{api.TitusPodReasonAnnotation: "for fun", api.TitusPodCallerAnnotation: "alice"}
	if v := byAnnotation.judge(t); v.Caller != "mallory" {
		t.Errorf("got %+v", v)
	}
}

func TestWhatAProcessWroteIsLastWords(t *testing.T) {
	const wrote = "swordfish"
	probeSaid := func(output string) death {
		return death{pod: failedPod(1, probed), exit: stopped, pieces: []piece{
			event("Killing", "kubelet", "Container main failed liveness probe", 70), event("Unhealthy", "kubelet", "Liveness probe failed: "+output, 70),
		}}
	}
	for says, d := range map[string]death{
		"liveness probe, and":            probeSaid("cannot log in with " + wrote),
		"(connection refused)":           probeSaid(`Get "http://10.1.0.7/` + wrote + `": dial tcp 10.1.0.7:80: connect: connection refused`),
		"(timed out)":                    probeSaid(`command timed out: "check ` + wrote + `" timed out after 1s`),
		"(exit code 3)":                  probeSaid(wrote + ": exit status 3"),
		"(command not found)":            probeSaid("sh: " + wrote + ": not found"),
		`(exec: "check …": not found in`: probeSaid(`OCI runtime exec failed: exec: "check ` + wrote + `": executable file not found in $PATH`),
		`started: exec: "psql …"`:        {pod: notStarted(`exec: "psql ` + wrote + `": executable file not found in $PATH`)},
		"Epitaph does not know":          {pod: notStarted("a hook said " + wrote)},
		"postStart hook failed": {pod: failedPod(1), exit: stopped, pieces: []piece{
			event("Killing", "kubelet", "FailedPostStartHook", 70), event("FailedPostStartHook", "kubelet", "Exec lifecycle hook failed: "+wrote, 70),
		}},
		"ended with Odd.": {pod: failedPod(1, reason("Odd"), func(p *corev1.Pod) { p.Status.ContainerStatuses[0].State.Terminated.Message = wrote })},
	} {
		e := d.start()
		for _, add := range d.allPieces(t) {
			add(&e)
		}
		check := func(variant string, wantWords bool) {
			v, _ := judge(d.pod, e)
			public, _ := json.Marshal([]any{v.Record(d.pod, e), v.Annotations(d.pod, true), v.StoredVerdict})
			words, _ := json.Marshal(v.LastWords)
			if !strings.Contains(v.Reason, says) || strings.Contains(string(public), wrote) || strings.Contains(string(words), wrote) != wantWords {
				t.Errorf("%s, %s: got %s and %s", says, variant, public, words)
			}
		}
		check("with no Secret", true)
		d.pod.Labels = map[string]string{api.LastWordsKey: "off"}
		check("after an opt-out", false)
		d.pod.Labels = nil
		d.pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{}}}
		check("with a Secret", false)
	}
}
