package why

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/output"
)

var (
	noon   = time.Date(2020, 1, 1, 12, 0, 0, 0, time.UTC)
	export = history.Subject{Kind: "Job", Name: "export", Resource: batchv1.SchemeGroupVersion.WithResource("jobs")}
)

// died records the death of a pod that had run for a minute, so many milliseconds after noon.
func (s *scene) died(owner metav1.OwnerReference, index, after int, code api.ReasonCode, changes ...func(*api.PodRecord)) {
	at := noon.Add(time.Duration(after) * time.Millisecond)
	name := fmt.Sprint(owner.Name, "-", index, "-", after)
	e := &api.PodEpitaph{ObjectMeta: named(name), Record: api.PodRecord{
		PodName: name, PodUID: types.UID(name), Index: fmt.Sprint(index), Owner: podstate.OwnerOf(&owner),
		Started: new(metav1.NewTime(at.Add(-time.Minute))), Began: new(metav1.NewMicroTime(at)), Time: metav1.NewTime(at),
		ReasonCode: code, Reason: "It is " + string(code) + ".", Fault: code.Info().Fault, Retryable: code.Info().Retryable,
	}}
	for _, change := range changes {
		change(&e.Record)
	}
	s.server.Put("podepitaphs", e)
}

func following(pod string, code api.ReasonCode) func(*api.PodRecord) {
	return func(r *api.PodRecord) {
		r.Facts = &api.Facts{Follows: &api.PeerDeath{PodName: pod, PodUid: pod, ReasonCode: string(code)}}
		r.Fault, r.Retryable = code.Info().Fault, code.Info().Retryable
	}
}

func (s *scene) theJob() *batchv1.Job {
	return fakeapi.Get[*batchv1.Job](s.server, "jobs", "team", "export")
}

func (s *scene) endJob(kind batchv1.JobConditionType, reason string) {
	fakeapi.Edit(s.server, "jobs", s.theJob(), func(job *batchv1.Job) {
		job.Status.Conditions = []batchv1.JobCondition{{Type: kind, Status: corev1.ConditionTrue, Reason: reason}}
	})
}

func (s *scene) demandOf(q question, format string, parts ...string) {
	s.t.Helper()
	ex, err := explain(s.t.Context(), s.Cluster, q)
	var out bytes.Buffer
	ex.print(&output.Printer{Out: &out, Notes: &out, Format: format})
	got := fmt.Sprintf("%sstatus %d, error %v", &out, ex.exitCode(), err)
	for _, part := range parts {
		if unwanted, negated := strings.CutPrefix(part, "!"); strings.Contains(got, unwanted) == negated {
			s.t.Errorf("want %q in:\n%s", part, got)
		}
	}
}

func TestTheOutcomeComesFirst(t *testing.T) {
	s := newScene(t)
	s.demand("export", "Job export is running.", "status 4")
	s.endJob(batchv1.JobFailed, "DeadlineExceeded")
	s.server.Put("events", &corev1.Event{
		ObjectMeta: named("refused"), InvolvedObject: corev1.ObjectReference{UID: s.job.UID}, Reason: "FailedCreate", Message: "Error creating: exceeded quota: gpus",
	})
	s.demand("export", "Job export failed (DeadlineExceeded).", "could not be created: exceeded quota: gpus", "status 3")

	s.died(s.job, 0, 0, api.EvictedByAPI, func(r *api.PodRecord) { r.IgnoredByJob = true })
	s.died(s.job, 1, 40, api.ApplicationError, following("export-0-0", api.EvictedByAPI))
	s.demand("export", "Job export failed", "Retry it", "status 0", "!quota")
	s.endJob(batchv1.JobComplete, "CompletionsReached")
	s.demand("export", "Job export succeeded, after 1 retry.", "status 4", "!Retry it")
	s.demandOf(question{subject: export}, "json", `"state": "Succeeded"`, `"order": "Connections"`, `"followers": true`, "!managedFields")

	s.denies = func(r *fakeapi.Request) bool { return r.Resource == "jobs" }
	s.demand("export", "was not read", "status 0")
	s.denies = nil
	s.server.Remove("jobs", s.theJob())
	s.demand("export", "is gone, so its outcome is not known", "a later one of that name")
	s.died(s.job, 0, 900_000, api.Preempted, func(r *api.PodRecord) { r.IgnoredByJob = true })
	s.demand("export", "status 3")
}

func TestTheFirstFailure(t *testing.T) {
	const own = api.ApplicationError
	follower := following("export-2-0", api.ContainerOOM)
	for want, play := range map[string]func(*scene){
		"Rank 2 (export-2-0) failed first: It is ContainerOOM.\nRanks 0, 1 only followed, after losing a connection 40 ms later.": func(s *scene) {
			s.died(s.job, 1, 40, own, follower)
			s.died(s.job, 0, 60, own, follower)
			s.died(s.job, 2, 0, api.ContainerOOM, func(r *api.PodRecord) { r.Time.Time = noon.Add(2 * time.Second) })
		},
		"Pod export-2-0 failed first: ContainerOOM.\nRank 1 only followed, after losing a connection.": func(s *scene) { s.died(s.job, 1, 40, own, follower) },
		"Rank 1 (export-1-0) failed first: It is ContainerOOM.\nRank 0 failed from 2 s later. Only the order in time": func(s *scene) {
			s.died(s.job, 1, 0, api.ContainerOOM)
			s.died(s.job, 0, 2000, own)
		},
		"Ranks 0, 1 failed together. Which was first is too close to call.": func(s *scene) {
			s.died(s.job, 1, 0, api.ContainerOOM)
			s.died(s.job, 0, 300, own)
		},
		"!first": func(s *scene) {
			s.died(s.job, 1, 0, api.Crashed, func(r *api.PodRecord) { r.Advice = "-" })
			s.died(s.job, 0, 45_000, api.Crashed, func(r *api.PodRecord) { r.Advice = "-" })
		},
		"!failed first": func(s *scene) { // a retry of the same pod
			s.died(s.job, 0, 0, own)
			s.died(s.job, 0, 15_000, own, func(r *api.PodRecord) { r.Started.Time = noon.Add(10 * time.Second) })
		},
	} {
		s := newScene(t)
		play(s)
		s.demand("export", want)
	}
}

func TestSinceAndABareName(t *testing.T) {
	s := newScene(t)
	s.died(s.job, 0, 0, api.ContainerOOM)
	s.died(s.job, 0, 120_000, api.Preempted)
	s.demandOf(question{subject: export, since: noon.Add(time.Minute)}, "", "--since leaves out 1 earlier death", "!ContainerOOM", "status 0")
	s.demandOf(question{subject: history.Subject{Name: "export"}}, "", "try: kubectl epitaph why job/export")
	s.demandOf(question{subject: history.Subject{Name: "web"}}, "", "try: kubectl epitaph why deployment/web")
	s.demand("node", "Node node has no death of its own on record.")
}

func TestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		if _, err := await(t.Context(), s.Cluster, question{subject: export}, time.Minute); err == nil {
			t.Error("a running Job has ended")
		}
		later := func(after time.Duration, do func()) {
			time.AfterFunc(after, func() {
				s.server.Lock()
				defer s.server.Unlock()
				do()
			})
		}
		later(time.Hour, func() { s.endJob(batchv1.JobFailed, "BackoffLimitExceeded") })
		later(time.Hour+40*time.Second, func() { s.died(s.job, 0, 0, api.ContainerOOM) })
		if ex, err := await(t.Context(), s.Cluster, question{subject: export}, 2*time.Hour); err != nil || ex.exitCode() != exitNotRetryable {
			t.Errorf("got %+v, %v", ex, err)
		}
	})
}

func template(image, memory, password string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name: "main", Image: image, Args: []string{password}, Env: []corev1.EnvVar{{Name: "PASSWORD", Value: password}, {Name: "SAME"}},
		Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"memory": resource.MustParse(memory)}},
	}}}}
}

func through(controller metav1.OwnerReference) func(*api.PodRecord) {
	return func(r *api.PodRecord) { r.Controller = podstate.OwnerOf(&controller) }
}

func TestWhatChanged(t *testing.T) {
	good, bad := template("app:1", "1Gi", "hunter1"), template("app:2", "64Mi", "hunter2")
	differences := []string{"image app:2, in place of app:1", "memory limit of 64Mi, in place of 1Gi", "another command", "variables PASSWORD.", "!hunter"}
	ask := func(kind, resource string) question {
		version := appsv1.SchemeGroupVersion
		if kind == "CronJob" {
			version = batchv1.SchemeGroupVersion
		}
		return question{subject: history.Subject{Kind: kind, Name: "shop", Resource: version.WithResource(resource)}}
	}
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		deployment := &appsv1.Deployment{ObjectMeta: named("shop"), Spec: appsv1.DeploymentSpec{Replicas: new(int32(1))}}
		owner := s.own("deployments", deployment)
		var sets []*appsv1.ReplicaSet
		for i, version := range []corev1.PodTemplateSpec{good, bad} {
			time.Sleep(time.Hour)
			set := &appsv1.ReplicaSet{ObjectMeta: named(fmt.Sprint("shop-", i), owner), Spec: appsv1.ReplicaSetSpec{Template: version}}
			set.Annotations = map[string]string{"deployment.kubernetes.io/revision": fmt.Sprint(i + 1)}
			sets = append(sets, set)
			s.died(owner, i, 0, []api.ReasonCode{api.Preempted, api.ContainerOOM}[i], through(s.own("replicasets", set)))
		}
		s.demandOf(ask("Deployment", "deployments"), "", append(differences, "began with revision 2. It has not recovered.")...)
		fakeapi.Edit(s.server, "replicasets", sets[0], func(set *appsv1.ReplicaSet) { set.Annotations["deployment.kubernetes.io/revision"] = "3" })
		fakeapi.Edit(s.server, "deployments", deployment, func(d *appsv1.Deployment) { d.Status = appsv1.DeploymentStatus{ReadyReplicas: 1, UpdatedReplicas: 1} })
		s.demandOf(ask("Deployment", "deployments"), "", "began with revision 2. It has recovered since.")
		s.died(owner, 5, 0, api.ContainerOOM, through(metav1.OwnerReference{UID: sets[0].UID}))
		s.demandOf(ask("Deployment", "deployments"), "", "!began with")

		owner = s.own("statefulsets", &appsv1.StatefulSet{ObjectMeta: named("shop")})
		for i, version := range []corev1.PodTemplateSpec{good, bad} {
			time.Sleep(time.Hour)
			data := runtime.RawExtension{Object: &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Template: version}}}
			s.own("controllerrevisions", &appsv1.ControllerRevision{ObjectMeta: named(fmt.Sprint("shop-hash", i), owner), Revision: int64(i + 1), Data: data})
		}
		s.died(owner, 6, 0, api.Crashed, func(r *api.PodRecord) { r.Revision = "shop-hash1" })
		s.demandOf(ask("StatefulSet", "statefulsets"), "", append(differences, "began with revision 2.")...)

		cron := &batchv1.CronJob{ObjectMeta: named("shop"), Status: batchv1.CronJobStatus{LastSuccessfulTime: new(metav1.Now())}}
		owner = s.own("cronjobs", cron)
		var last metav1.OwnerReference
		for i, version := range []corev1.PodTemplateSpec{good, bad} {
			time.Sleep(time.Hour)
			job := &batchv1.Job{ObjectMeta: named(fmt.Sprint("run-", i), owner), Spec: batchv1.JobSpec{Template: version}}
			job.Status.Conditions = []batchv1.JobCondition{{Type: []batchv1.JobConditionType{batchv1.JobComplete, batchv1.JobFailed}[i], Status: corev1.ConditionTrue}}
			last = s.own("jobs", job)
		}
		s.died(owner, 7, 0, api.ContainerOOM, through(last))
		s.demandOf(ask("CronJob", "cronjobs"), "", append(differences, "the template of Job run-1", "Its last success was", "Succeeded", "status 2")...)
		fakeapi.Edit(s.server, "cronjobs", cron, func(cron *batchv1.CronJob) { cron.Status.LastSuccessfulTime = new(metav1.NewTime(noon.Add(time.Hour))) })
		s.demandOf(ask("CronJob", "cronjobs"), "", "status 4")
	})
}
