//go:build lab && bench

package controlplane

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// storm is pods that are about to crash, 100 on a node.
type storm struct {
	pods   []*corev1.Pod
	agents []*agent

	mu            sync.Mutex
	died, written map[types.UID]time.Time
}

func newStorm(t *testing.T, count int, changes ...func(*corev1.Pod)) *storm {
	s := &storm{died: map[types.UID]time.Time{}, written: map[types.UID]time.Time{}}
	for len(s.pods) < count {
		n := newNode(t)
		for i := range 100 {
			s.pods = append(s.pods, n.runPod(t, fmt.Sprint("storm", i), changes...))
		}
		s.agents = append(s.agents, n.connect(t).keepBeating(t))
		watched := follow(t, "pods", "spec.nodeName="+n.name, s.pods[len(s.pods)-1].ResourceVersion)
		go func() {
			for change := range watched {
				s.mu.Lock()
				if pod, ok := change.Object.(*corev1.Pod); ok && pod.Annotations[api.PodCodeAnnotation] == string(api.Crashed) && s.written[pod.UID].IsZero() {
					s.written[pod.UID] = time.Now()
				}
				s.mu.Unlock()
			}
		}()
	}
	return s
}

// blow ends a pod at each interval, whether or not the last one's status is written yet. Without one, 32 end at a time.
// Each node writes one status at a time, as a kubelet's status manager does.
func (s *storm) blow(t *testing.T, interval time.Duration) {
	var dying sync.WaitGroup
	kubelets := make([]sync.Mutex, len(s.agents))
	began := time.Now()
	for i, pod := range s.pods {
		time.Sleep(time.Until(began.Add(time.Duration(i) * interval)))
		if interval == 0 && i%32 == 0 {
			dying.Wait()
		}
		tail := &epitaphv1.LogTail{PodUid: string(pod.UID), ContainerId: containerID(pod), Lines: slices.Repeat([]string{"step 4711 of 9000 done"}, 20)}
		s.agents[i/100].send(t, &epitaphv1.ReportRequest{
			Kind: &epitaphv1.ReportRequest_Event{Event: &epitaphv1.SequencedEvent{Sequence: uint64(2*i + 1), LogTail: tail}},
		})
		s.agents[i/100].report(t, uint64(2*i+2), segfault(pod))
		s.died[pod.UID] = time.Now()
		dying.Go(func() {
			kubelets[i/100].Lock()
			defer kubelets[i/100].Unlock()
			setFailed(t, pod, 139)
		})
	}
	dying.Wait()
	if t.Failed() {
		t.FailNow() // a pod that did not end gets no verdict to wait for
	}
}

func (s *storm) latencies(t *testing.T) (sorted []time.Duration) {
	lab.Eventually(t, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		return lab.Unless(len(s.written) == len(s.pods), "%d pods have their verdict", len(s.written))
	})
	for uid, at := range s.died {
		sorted = append(sorted, s.written[uid].Sub(at))
	}
	slices.Sort(sorted)
	return sorted
}

func TestMeasureAnnotations(t *testing.T) {
	lab.WaitLimit = lab.LongWait
	startAggregator(t, "--log-level=info")
	s := newStorm(t, 1500)
	s.blow(t, time.Second/50)
	latencies := s.latencies(t)
	lab.Figure(t, "annotate_p50_s", latencies[len(latencies)/2].Seconds())
	lab.Figure(t, "annotate_p99_s", latencies[len(latencies)*99/100].Seconds())
}

// TestMeasureStorm has one Job's pods fail, while another namespace has an OOM kill every other second.
func TestMeasureStorm(t *testing.T) {
	const deaths, within, bystanders = 3000, 10 * time.Second, 6
	lab.WaitLimit = lab.LongWait
	lab.Run(t, "kubectl", "create", "namespace", "bystander")
	lab.Run(t, "kubectl", "-n", "bystander", "wait", "--for=create", "serviceaccount/default")
	freezeControllers(t)
	useShippedEnvironment(t)
	lab.Run(t, "kubectl", "create", "job", "storm", "--image="+lab.Image)
	job, err := lab.Client.BatchV1().Jobs("default").Get(t.Context(), "storm", metav1.GetOptions{})
	lab.Check(t, err)
	startAggregator(t, "--log-level=info")
	ofJob := func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: job.Name, UID: job.UID, Controller: new(true)}}
	}
	measureSingleDeaths(t, ofJob)
	s := newStorm(t, deaths, ofJob)
	quiet := newNode(t)
	agent := quiet.connect(t).keepBeating(t)
	var others []*corev1.Pod
	for i := range bystanders {
		others = append(others, quiet.runPod(t, fmt.Sprint("bystander", i), func(pod *corev1.Pod) { pod.Namespace = "bystander" }))
	}

	requests := answers(t)
	began := time.Now()
	waits := make([]time.Duration, bystanders)
	var dying sync.WaitGroup
	for i, pod := range others {
		dying.Go(func() {
			time.Sleep(time.Duration(2*i+2) * time.Second)
			waits[i] = timeOOMKill(t, agent, uint64(i+1), pod)
		})
	}
	s.blow(t, within/deaths)
	lab.Figure(t, "storm_statuses_s", time.Since(began).Seconds())
	dying.Wait()
	s.latencies(t)
	lab.Figure(t, "storm_verdicts_s", time.Since(began).Seconds())
	lab.Eventually(t, func() error {
		told := lab.Run(t, "kubectl", "-n", "bystander", "get", "events", "--field-selector=reason="+string(api.ContainerOOM), "-o", "name")
		return lab.Unless(len(strings.Fields(told)) == bystanders, "the bystanders have the Events %q", told)
	})
	lab.AwaitMetric(t, metricsAddress, `epitaph_pod_verdicts_total{code="Crashed"}`, deaths+singleDeaths)
	t.Log("the bystanders waited", waits, "and the requests were", lab.Metrics(t, metricsAddress, "epitaph_api_requests_total"))
	lab.Figure(t, "bystander_verdict_s", slices.Max(waits).Seconds())
	lab.Figure(t, "api_requests_per_death", (answers(t)-requests)/(deaths+bystanders))
}

const singleDeaths = 10

// measureSingleDeaths has each pod die alone on its node, and lets the aggregator learn of it from the agent first.
func measureSingleDeaths(t *testing.T, ofJob func(*corev1.Pod)) {
	var pods []*corev1.Pod
	var agents []*agent
	for range singleDeaths {
		n := newNode(t)
		pods = append(pods, n.runPod(t, "single", ofJob))
		agents = append(agents, n.connect(t).keepBeating(t))
	}
	counted := func() float64 { return answers(t, `lane="pods"`) + answers(t, `lane="events"`) }
	requests := counted()
	for i, pod := range pods {
		tail := &epitaphv1.LogTail{PodUid: string(pod.UID), ContainerId: containerID(pod), Lines: []string{"step 4711 of 9000 done"}}
		agents[i].send(t, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Event{Event: &epitaphv1.SequencedEvent{Sequence: 1, LogTail: tail}}})
		agents[i].report(t, 2, segfault(pod))
		time.Sleep(300 * time.Millisecond) // as a kubelet would
		setFailed(t, pod, 139)
		agents[i].awaitAcks(t, 2, 1)
	}
	lab.Figure(t, "api_requests_per_single_death", (counted()-requests)/singleDeaths)
}

// timeOOMKill begins once the API server has taken the pod's final status, which it does no sooner for Epitaph's sake.
func timeOOMKill(t *testing.T, a *agent, sequence uint64, pod *corev1.Pod) time.Duration {
	changes := follow(t, "pods", "metadata.name="+pod.Name, pod.ResourceVersion)
	exit := segfault(pod)
	exit.GetContainerExit().ExitCode = 137
	exit.GetContainerExit().FatalSignal = &epitaphv1.Signal{
		Number: 9, Origin: epitaphv1.Origin_ORIGIN_KERNEL, OomKill: &epitaphv1.OOMKill{Scope: epitaphv1.OOMScope_OOM_SCOPE_CONTAINER},
	}
	a.report(t, sequence, exit)
	setFailed(t, pod, 137)
	died := time.Now()
	for change := range changes {
		if now, ok := change.Object.(*corev1.Pod); ok && now.Annotations[api.PodCodeAnnotation] == string(api.ContainerOOM) {
			return time.Since(died)
		}
	}
	t.Error(pod.Name, "got no verdict")
	return 0
}
