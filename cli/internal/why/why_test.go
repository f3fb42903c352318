package why

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// scene has the Deployment web with its ReplicaSet, and the Job export of a CronJob, in the namespace team.
type scene struct {
	*kube.Cluster
	t        *testing.T
	server   *fakeapi.Server
	requests atomic.Int32
	// denies may be nil.
	denies   func(*fakeapi.Request) bool
	web, job metav1.OwnerReference
}

func newScene(t *testing.T) *scene {
	s := &scene{t: t, server: fakeapi.New()}
	way := &fakeapi.Client{Server: s.server, Before: func(_ context.Context, r *fakeapi.Request) error {
		s.requests.Add(1)
		if s.denies != nil && s.denies(r) {
			return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))
		}
		return nil
	}}
	config := way.Config()
	config.QPS = -1
	s.Cluster = &kube.Cluster{Namespace: "team"}
	if err := s.Use(config); err != nil {
		t.Fatal(err)
	}
	deployment := s.own("deployments", &appsv1.Deployment{ObjectMeta: named("web")})
	s.web = s.own("replicasets", &appsv1.ReplicaSet{ObjectMeta: named("web-1", deployment)})
	s.job = s.own("jobs", &batchv1.Job{ObjectMeta: named("export", metav1.OwnerReference{Kind: "CronJob", Name: "cron", UID: "cron", Controller: new(true)})})
	return s
}

func named(name string, owners ...metav1.OwnerReference) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "team", Name: name, OwnerReferences: owners, Labels: map[string]string{"app": "shop"}}
}

func (s *scene) own(resource string, object fakeapi.Object) metav1.OwnerReference {
	s.server.Put(resource, object)
	return *metav1.NewControllerRef(object, object.GetObjectKind().GroupVersionKind())
}

func (s *scene) addPod(meta metav1.ObjectMeta, phase corev1.PodPhase, verdicts ...podstate.StoredVerdict) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: "node"}, Status: corev1.PodStatus{Phase: phase}}
	for _, v := range verdicts {
		pod.Status.Conditions = append(pod.Status.Conditions, v.Condition())
	}
	s.server.Put("pods", pod)
	return pod
}

// why returns the output, with the notes and the status of --exit-code. It takes web, export, -l, node or a pod's name.
func (s *scene) why(what string) string {
	s.t.Helper()
	ctx := s.t.Context()
	var ex explanation
	var err error
	switch what {
	case "web":
		ex, err = whyOwner(ctx, s.Cluster, history.Subject{Kind: "Deployment", Name: what, Resource: appsv1.SchemeGroupVersion.WithResource("deployments")}, time.Time{})
	case "export":
		ex, err = whyOwner(ctx, s.Cluster, history.Subject{Kind: "Job", Name: what, Resource: batchv1.SchemeGroupVersion.WithResource("jobs")}, time.Time{})
	case "-l":
		ex, err = whySelected(ctx, s.Cluster, "app=shop")
	case "node":
		s.server.Put("nodes", &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: what}})
		ex, err = whyNode(ctx, s.Cluster, what)
		s.Namespace = "team"
	default:
		ex, err = whyPod(ctx, s.Cluster, what)
	}
	if err == nil {
		err = addLastWords(ctx, s.Cluster, &ex)
		addPeers(ctx, s.Cluster, &ex)
	}
	if err != nil {
		s.t.Fatal(err)
	}
	var out bytes.Buffer
	ex.print(&output.Printer{Out: &out, Notes: &out})
	return fmt.Sprintf("%sstatus %d", &out, ex.exitCode())
}

func (s *scene) demand(what string, parts ...string) {
	s.t.Helper()
	got := s.why(what)
	for _, part := range parts {
		if unwanted, negated := strings.CutPrefix(part, "!"); strings.Contains(got, unwanted) == negated {
			s.t.Errorf("why %s: want %q in:\n%s", what, part, got)
		}
	}
}

func oomKill(restart bool) podstate.StoredVerdict {
	v := podstate.StoredVerdict{Restart: restart, Code: api.ContainerOOM, Reason: "It ran out.", Fault: api.FaultWorkload, Retryable: api.RetryableFalse}
	if !restart {
		v.Basis = podstate.Basis{podstate.BasisEnded}
	}
	return v
}

func TestWhyReadsThePodsWhereRecordsAreMissing(t *testing.T) {
	s := newScene(t)
	s.addPod(named("looping", s.web), corev1.PodRunning, oomKill(true))
	s.addPod(named("failed", s.job), corev1.PodFailed, oomKill(false))
	recorded := s.addPod(named("recorded", s.job), corev1.PodFailed, oomKill(false))
	record := history.StandIn(recorded, oomKill(false))
	record.Name = "recorded-1"
	s.server.Put("podepitaphs", &record)
	for what, says := range map[string]string{
		"looping": "ContainerOOM (a restart)", "failed": "team/failed: ContainerOOM",
		"web": "ContainerOOM: 1 pod,", "export": "ContainerOOM: 2 pods,", "-l": "ContainerOOM: 3 pods,", "node": "ContainerOOM: 3 pods,",
	} {
		s.demand(what, says, "It ran out.", "Raise the container's memory limit", "status 2", "!has not died")
	}
}

func TestWhyTakesNoRoutineEndForADeath(t *testing.T) {
	s := newScene(t)
	rollout := podstate.StoredVerdict{Code: api.Deleted, Routine: true, Retryable: api.RetryableTrue, Basis: podstate.Basis{podstate.BasisEnded}}
	s.addPod(named("old", s.web), corev1.PodFailed, rollout)
	s.addPod(named("resized", s.web), corev1.PodRunning, podstate.StoredVerdict{Restart: true, Code: api.PlannedRestart, Routine: true})
	for _, what := range []string{"web", "-l", "node"} {
		s.demand(what, " 0 pods with", "status 4")
	}
	s.demand("resized", "PlannedRestart", "status 4")
}

func TestWhyNeverPrintsAForgedVerdict(t *testing.T) {
	for phase, status := range map[corev1.PodPhase]string{corev1.PodFailed: "status 3", corev1.PodRunning: "status 4"} {
		s := newScene(t)
		pod := s.addPod(named("forger", s.job), phase)
		pod.Annotations = map[string]string{
			"epitaph.dev/pod-termination-basis": string(pod.UID) + "/ended", "epitaph.dev/last-restart-basis": "id/",
			api.PodCodeAnnotation: string(api.Preempted), api.PodReasonAnnotation: "forged", api.PodCallerAnnotation: "forged",
			api.PodRetryableAnnotation: "true", api.RestartCodeAnnotation: string(api.PlannedRestart), api.RestartReasonAnnotation: "forged",
		}
		for _, what := range []string{"forger", "export", "-l", "node"} {
			s.demand(what, "!forged", "!Preempted", "!PlannedRestart", status)
		}
	}
}

func TestAnOwnerInAnotherNamespaceIsOnlyAClaim(t *testing.T) {
	s := newScene(t)
	s.addPod(named("own", s.web), corev1.PodRunning, oomKill(true))
	meta := named("claimant", s.web)
	meta.Namespace = "hostile"
	s.addPod(meta, corev1.PodRunning, oomKill(true))
	s.Namespace = ""
	s.demand("web", ": 1 pod with", "!claimant")
}

func TestWhyDoesNotSayThatNothingDiedWhereRecordsWereTrimmed(t *testing.T) {
	soon, earlier := time.Now().Add(time.Minute), time.Now().Add(-time.Hour)
	lostUntil := func(at time.Time) func(*api.PodEpitaph) {
		return func(e *api.PodEpitaph) {
			e.Annotations = map[string]string{api.EarlierTrimmedAnnotation: at.Format(time.RFC3339)}
		}
	}
	repeatsUntil := func(at time.Time) func(*api.PodEpitaph) {
		return func(e *api.PodEpitaph) {
			e.Trimmed = &api.Trimmed{ID: "1", MixedControllers: true, Deaths: []api.Tally{{Last: metav1.NewTime(at), Count: 7}}}
		}
	}
	for _, c := range []struct {
		edit func(*api.PodEpitaph)
		want []string
	}{
		{lostUntil(soon), []string{"--record-max-count has removed", "status 3"}},
		{repeatsUntil(soon), []string{"up to 7 deaths were trimmed", "status 3"}},
		{lostUntil(earlier), []string{"!removed", "status 4"}}, // from before the Job was made
		{repeatsUntil(earlier), []string{"!trimmed", "status 4"}},
	} {
		s := newScene(t)
		e := &api.PodEpitaph{ObjectMeta: named("of-a-later-job"), Record: api.PodRecord{Owner: &api.Owner{Kind: "CronJob", Name: "cron", UID: "cron"}}}
		c.edit(e)
		s.server.Put("podepitaphs", e)
		s.demand("export", c.want...)
	}
}

func TestWhyTellsOfALoopAndOfItsEnd(t *testing.T) {
	s := newScene(t)
	deleted := podstate.StoredVerdict{Code: api.Deleted, Retryable: api.RetryableTrue, Basis: podstate.Basis{podstate.BasisEnded}}
	e := history.StandIn(s.addPod(named("looped", s.job), corev1.PodFailed, oomKill(true), deleted), oomKill(true))
	e.Name = "looped-1"
	e.Record.End = &api.PodEnd{ReasonCode: api.Deleted, Reason: "Deleted by someone.", Retryable: api.RetryableTrue}
	s.server.Put("podepitaphs", &e)
	for _, what := range []string{"looped", "export"} {
		s.demand(what, "It ran out.", "Raise the container's memory limit", "Deleted by someone.", "!Nothing in the pod", "status 0")
	}
}

func TestWhysRequestsDoNotGrowWithTheDeaths(t *testing.T) {
	const deaths = 200
	s := newScene(t)
	for i := range deaths {
		meta := named(fmt.Sprint("pod-", i))
		meta.Namespace = []string{"team", fmt.Sprint("other-", i)}[i%2]
		s.server.Put("podepitaphs", &api.PodEpitaph{ObjectMeta: meta, Record: api.PodRecord{
			PodName: meta.Name, Reason: meta.Name, Labels: meta.Labels, HasLastWords: true,
		}})
		s.server.Put("podlastwords", &api.PodLastWords{ObjectMeta: meta, Words: api.LastWords{Log: []string{"goodbye"}}})
		s.addPod(named(fmt.Sprint("unrecorded-", i), s.web), corev1.PodRunning, oomKill(true))
	}
	demand := func(words int) {
		t.Helper()
		s.requests.Store(0)
		if got := strings.Count(s.why("-l"), "goodbye"); got != words || s.requests.Load() > 15 {
			t.Errorf("in %q: got %d last words with %d requests", s.Namespace, got, s.requests.Load())
		}
	}
	demand(deaths / 2)
	s.Namespace = ""
	demand(deaths)
	s.denies = func(r *fakeapi.Request) bool { return r.Resource == "podlastwords" && r.Namespace == "" }
	demand(10)
}

func TestTheHeadlineAndThePeer(t *testing.T) {
	s := newScene(t)
	for name, fingerprint := range map[string]string{"a": "1", "b": "1", "c": "2"} {
		facts := &api.Facts{Error: &api.LoggedError{Fingerprint: fingerprint}, Connection: &api.FailedConnection{Peer: "10.96.0.7:5432"}}
		s.server.Put("podepitaphs", &api.PodEpitaph{ObjectMeta: named(name), Record: api.PodRecord{
			PodName: name, NodeName: "node", Owner: &api.Owner{Kind: "Job", Name: "export"}, ReasonCode: api.ApplicationError, Reason: "It exited.", HasLastWords: true, Facts: facts,
		}})
		s.server.Put("podlastwords", &api.PodLastWords{ObjectMeta: named(name), Words: api.LastWords{Headline: "KeyError " + fingerprint}})
	}
	s.server.Put("services", &corev1.Service{ObjectMeta: named("db"), Spec: corev1.ServiceSpec{ClusterIPs: []string{"10.96.0.7"}}})
	demand := func(what, pattern string) {
		t.Helper()
		if got := s.why(what); !regexp.MustCompile(pattern).MatchString(got) {
			t.Errorf("want %s, got %s", pattern, got)
		}
	}
	demand("a", `^Pod team/a: ApplicationError\n  KeyError 1\n  It exited.\n(?s:.*)is now Service team/db, which has no ready endpoints\n`)
	demand("node", `2 pods.*\n +Error: +KeyError 1\n`)
	demand("node", `1 pod.*\n +Error: +KeyError 2\n`)

	slice := &discoveryv1.EndpointSlice{ObjectMeta: named("db-1"), Endpoints: make([]discoveryv1.Endpoint, 1)}
	slice.Labels[discoveryv1.LabelServiceName] = "db"
	s.server.Put("endpointslices", slice)
	s.denies = func(r *fakeapi.Request) bool { return r.Resource == "podlastwords" || r.Namespace == "" }
	demand("a", `^Pod team/a: ApplicationError\n  It exited.\n(?s:.*)is now Service team/db\n`)
}
