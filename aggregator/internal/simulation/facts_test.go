package simulation

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func (m *machine) sendLog(pod *corev1.Pod, id, line string) {
	m.spool.AppendLogTail(&epitaphv1.LogTail{PodUid: string(pod.UID), ContainerId: id, Lines: []string{line}})
}

// crashSaying takes the lock.
func (m *machine) crashSaying(pick func() *corev1.Pod, line string) (pod *corev1.Pod) {
	m.w.do(func() {
		pod = pick()
		m.crash(pod)
		m.sendLog(pod, m.containers[pod.UID].id, line)
	})
	return pod
}

func (w *world) lastWords() []*api.PodLastWords {
	return fakeapi.List[*api.PodLastWords](w.api, "podlastwords")
}

func (w *world) awaitLastWords(pod *corev1.Pod, line string) {
	w.t.Helper()
	w.await(func() error {
		words, records := w.lastWords(), w.podRecords(pod.UID)
		stored := len(words) == 1 && len(records) == 1 && records[0].Record.HasLastWords && words[0].Name == records[0].Name
		return unless(stored && slices.Equal(words[0].Words.Log, []string{line}), "the last words are %+v", words)
	})
	w.await(w.settled)
}

func TestLastWords(t *testing.T) {
	story(t, "they are masked, and nowhere else", func(w *world, m *machine) {
		pod := m.crashSaying(m.jobPod, "private \x1b token=abc")
		w.awaitLastWords(pod, `private \x1b token=***`)
		w.do(func() {
			elsewhere, _ := json.Marshal([]any{w.pods(), w.podRecords(pod.UID), fakeapi.List[*corev1.Event](w.api, "events"), w.trace})
			w.demand(unless(!strings.Contains(string(elsewhere), "private"), "got %s", elsewhere))
		})
	})
	story(t, "they may come after the verdict", func(w *world, m *machine) {
		var pod *corev1.Pod
		w.do(func() {
			pod = m.jobPod()
			m.crash(pod)
		})
		w.awaitVerdict(pod, api.Crashed, api.FaultWorkload, "SIGSEGV")
		w.do(func() { m.sendLog(pod, m.containers[pod.UID].id, "late") })
		w.awaitLastWords(pod, "late")
	})
	story(t, "they outlast an outage in which the pod is deleted", func(w *world, m *machine) {
		w.do(func() {
			for _, r := range w.replicas {
				r.end(true, 10*time.Minute)
			}
		})
		pod := m.crashSaying(m.jobPod, "unheard")
		time.Sleep(5 * time.Second)
		w.do(func() { m.removeFinished(w.pod(pod.Name)) })
		time.Sleep(10 * time.Minute)
		w.awaitLastWords(pod, "unheard")
	})
	story(t, "a restart's replace the last one's", func(w *world, m *machine) {
		stateful := func() *corev1.Pod {
			pods := m.runningPods()
			return pods[slices.IndexFunc(pods, func(p *corev1.Pod) bool { return p.Spec.RestartPolicy == corev1.RestartPolicyAlways })]
		}
		w.awaitLastWords(m.crashSaying(stateful, "first"), "first")
		w.awaitLastWords(m.crashSaying(stateful, "second"), "second")
	})
	story(t, "a namespace opts out", func(w *world, m *machine) {
		w.do(func() {
			w.api.Put("namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default", Labels: map[string]string{api.LastWordsKey: "false"}}})
		})
		pod := m.crashSaying(m.jobPod, "private")
		w.awaitVerdict(pod, api.Crashed, api.FaultWorkload, "SIGSEGV")
		w.await(w.settled)
		w.do(func() { w.demand(unless(len(w.lastWords()) == 0, "got %v", w.lastWords())) })
	})
}

func TestALeakGetsAWarning(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		var pod *corev1.Pod
		w.do(func() {
			pod = m.jobPod()
			m.report(pod, parse(w, &epitaphv1.Event{}, `memory_warning {container: "main" limit_bytes: 1048576 time_left {seconds: 600}}`))
		})
		w.awaitEvent(pod.Name, "MemoryGrowing", "reaches its memory limit of 1 MiB in 10 min")
	})
}
