package podrecords

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/report"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const day, week = 24 * time.Hour, 7 * 24 * time.Hour

// world has pods whose statuses change as a kubelet's do, and takes their deaths through the real verdicts, store, trimmer and
// report, in virtual time.
type world struct {
	t      *testing.T
	server *fakeapi.Server
	store  *Store
	// trimmerAPI is the trimmer's way to the server.
	trimmerAPI *fakeapi.Client
	pods       int
	deaths     []death
}

// death is one that really happened.
type death struct {
	at                  time.Time
	code                api.ReasonCode
	namespace, workload string
}

func inWorld(t *testing.T, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, server: fakeapi.New()}
		w.trimmerAPI = &fakeapi.Client{Server: w.server}
		w.store = &Store{
			Client: w.client(&fakeapi.Client{Server: w.server}), Labels: []string{"app"}, MaxAge: week, LastWords: NewLastWordsPolicy(),
			Refused: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "refused"}, []string{"reason"}),
			Lost:    prometheus.NewCounterVec(prometheus.CounterOpts{Name: "lost"}, []string{"cause"}),
		}
		w.put("namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team"}})
		test(w)
	})
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) client(way *fakeapi.Client) *apiclient.Client {
	client, err := apiclient.New(way.Config(), "epitaph-system", 1000)
	w.must(err)
	return client
}

func (w *world) put(resource string, object fakeapi.Object) {
	w.server.Lock()
	defer w.server.Unlock()
	w.server.Put(resource, object)
}

// lead runs a new trimmer until the returned function is called.
func (w *world) lead(maxCount int) (stop func()) {
	ctx, cancel := context.WithCancel(w.t.Context())
	trimmer := &Trimmer{Client: w.client(w.trimmerAPI), MaxAge: week, MaxCount: maxCount, Lost: w.store.Lost}
	done := make(chan error, 1)
	go func() { done <- trimmer.Run(ctx) }()
	return func() {
		cancel()
		w.must(<-done)
	}
}

func (w *world) trim(maxCount int) {
	defer w.lead(maxCount)()
	time.Sleep(time.Minute)
}

// records takes an empty namespace for all.
func (w *world) records(namespace string) (all []api.PodEpitaph) {
	w.server.Lock()
	defer w.server.Unlock()
	for _, e := range fakeapi.List[*api.PodEpitaph](w.server, "podepitaphs") {
		if namespace == "" || e.Namespace == namespace {
			all = append(all, *e)
		}
	}
	return all
}

func (w *world) words() []*api.PodLastWords {
	w.server.Lock()
	defer w.server.Unlock()
	return fakeapi.List[*api.PodLastWords](w.server, "podlastwords")
}

func (w *world) input(period time.Duration) report.Input {
	now := time.Now()
	return report.Input{Since: now.Add(-period), Until: now, Records: w.records(""), Counts: func(api.Fault) bool { return true }}
}

func (w *world) report(period time.Duration) report.Report { return report.Make(w.input(period)) }

func (w *world) demandDeaths(period time.Duration, want int) report.Report {
	w.t.Helper()
	r := w.report(period)
	if r.Total.Deaths != want {
		w.t.Errorf("in %s: got %d deaths, want %d. %s", period, r.Total.Deaths, want, r.Incomplete)
	}
	return r
}

type pod struct {
	*corev1.Pod
	w        *world
	evidence evidence.Evidence
}

// newPod starts a pod. Without an owner it is a bare one.
func (w *world) newPod(namespace, owner string, containers int) *pod {
	w.pods++
	p := &pod{w: w, Pod: &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: fmt.Sprint("pod-", w.pods), UID: types.UID(fmt.Sprintf("%036d", w.pods)), Labels: map[string]string{"app": owner},
		},
		Spec:   corev1.PodSpec{NodeName: "node", RestartPolicy: corev1.RestartPolicyAlways},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(now())},
	}}
	p.evidence.Exits = map[string]*epitaphv1.ContainerExit{}
	if owner != "" {
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: owner, UID: types.UID(owner), Controller: new(true)}}
	}
	for i := range containers {
		size := corev1.ResourceList{"cpu": resource.MustParse("1"), "memory": resource.MustParse("64Mi")}
		name := fmt.Sprint("container-", i)
		p.Spec.Containers = append(p.Spec.Containers, corev1.Container{
			Name: name, Image: "registry.example/team/image:1.2.3", Resources: corev1.ResourceRequirements{Requests: size, Limits: size},
		})
		p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, corev1.ContainerStatus{Name: name, RestartCount: -1})
		p.start(i)
	}
	return p
}

func now() metav1.Time { return metav1.Now().Rfc3339Copy() }

func runID(container int, restarts int32) string { return fmt.Sprintf("%06d%06d", container, restarts) }

// start begins a container's next run, unless one is under way.
func (p *pod) start(container int) {
	status := &p.Status.ContainerStatuses[container]
	if status.State.Running == nil {
		status.RestartCount++
		status.ContainerID = "containerd://" + runID(container, status.RestartCount)
		status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now()}}
	}
}

func (p *pod) terminated(container int, code api.ReasonCode) corev1.ContainerState {
	p.start(container)
	status := &p.Status.ContainerStatuses[container]
	ended := &corev1.ContainerStateTerminated{
		ContainerID: status.ContainerID, StartedAt: status.State.Running.StartedAt, FinishedAt: now(), ExitCode: 1, Reason: "Error",
	}
	exit := &epitaphv1.ContainerExit{Lifetime: durationpb.New(ended.FinishedAt.Sub(ended.StartedAt.Time))}
	if code == api.ContainerOOM {
		ended.ExitCode, ended.Reason = 137, "OOMKilled"
		exit.FatalSignal = &epitaphv1.Signal{
			Number: 9, Origin: epitaphv1.Origin_ORIGIN_KERNEL, OomKill: &epitaphv1.OOMKill{Scope: epitaphv1.OOMScope_OOM_SCOPE_CONTAINER},
		}
	}
	if code == api.Completed {
		ended.ExitCode, ended.Reason = 0, "Completed"
	} else {
		p.noteDeath(code)
	}
	exit.ExitCode = ended.ExitCode
	p.evidence.Exits[runID(container, status.RestartCount)] = exit
	delete(p.evidence.Exits, runID(container, status.RestartCount-2))
	return corev1.ContainerState{Terminated: ended}
}

func (p *pod) noteDeath(code api.ReasonCode) {
	workload := (&api.LostPod{Name: p.Name, Owner: podstate.Controller(p.Pod)}).Workload().Name
	p.w.deaths = append(p.w.deaths, death{now().Time, code, p.Namespace, workload})
}

// crash ends a container's run with ApplicationError, ContainerOOM or Completed, and leaves it waiting for the next.
func (p *pod) crash(container int, code api.ReasonCode) *pod {
	status := &p.Status.ContainerStatuses[container]
	status.LastTerminationState = p.terminated(container, code)
	status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
	return p
}

// fail ends a pod that is never restarted.
func (p *pod) fail() *pod {
	p.Spec.RestartPolicy = corev1.RestartPolicyNever
	p.Status.Phase = corev1.PodFailed
	status := &p.Status.ContainerStatuses[0]
	status.State = p.terminated(0, api.ApplicationError)
	return p
}

// delete is kubectl delete. The kubelet then shows a waiting container's last run as its state.
func (p *pod) delete() *pod {
	p.DeletionTimestamp = new(now())
	p.evidence.DeletedAt = now().Time
	p.Status.Phase = corev1.PodFailed
	for i := range p.Status.ContainerStatuses {
		status := &p.Status.ContainerStatuses[i]
		if status.State.Running != nil {
			status.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
				ContainerID: status.ContainerID, StartedAt: status.State.Running.StartedAt, FinishedAt: now(), ExitCode: 143, Reason: "Error",
			}}
		} else {
			status.State, status.LastTerminationState = status.LastTerminationState, corev1.ContainerState{}
		}
	}
	p.noteDeath(api.Deleted)
	return p
}

// judge does as the pods' controller does. edits can add to the verdict.
func (p *pod) judge(edits ...func(*verdict.Verdict)) *pod {
	p.w.t.Helper()
	v, ok := verdict.Judge(p.Pod, p.evidence)
	if !ok {
		p.w.t.Fatalf("no verdict on %+v", p.Status)
	}
	for _, edit := range edits {
		edit(&v)
	}
	if !v.Routine {
		record := v.Record(p.Pod, p.evidence)
		record.Owner = podstate.Controller(p.Pod)
		p.w.must(p.w.store.SaveWithLastWords(p.w.t.Context(), p.Pod, record, v.LastWords))
	}
	p.Status.Conditions = slices.DeleteFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == v.Condition().Type })
	p.Status.Conditions = append(p.Status.Conditions, v.Condition())
	return p
}

// saying gives a verdict last words, and facts of the usual size.
func saying(line string) func(*verdict.Verdict) {
	return func(v *verdict.Verdict) {
		v.LastWords = &api.LastWords{Container: v.Container, Log: []string{line}}
		if v.Code == api.ContainerOOM {
			v.Facts = &epitaphv1.Facts{Memory: &epitaphv1.MemoryUse{LimitBytes: 64 << 20, StepSeconds: 5}}
			for i := range int64(24) {
				v.Facts.Memory.Samples = append(v.Facts.Memory.Samples, 40<<20+i<<20)
			}
		}
	}
}

// loop crashes every container so many times, a few seconds apart, with a verdict after each round.
func (p *pod) loop(rounds int, every time.Duration) *pod {
	p.w.t.Helper()
	for range rounds {
		time.Sleep(every - time.Duration(len(p.Spec.Containers))*2*time.Second)
		for i := range p.Spec.Containers {
			p.start(i)
			time.Sleep(2 * time.Second)
			p.crash(i, api.ContainerOOM)
		}
		p.judge(saying("out of memory"))
	}
	return p
}
