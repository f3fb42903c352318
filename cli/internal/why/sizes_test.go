package why

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/sizes"

	"epitaph.dev/epitaph/cli/internal/history"
)

func killedAt(limit, try int64) func(*api.PodRecord) {
	return func(r *api.PodRecord) {
		r.Exceeded = &api.Exceeded{
			Limit: api.Limit{Resource: "memory", Container: "main"}, LimitBytes: limit * sizes.MiB, RequestBytes: limit / 2 * sizes.MiB, TryBytes: try * sizes.MiB,
		}
	}
}

func TestTheStoryOfALimit(t *testing.T) {
	s := newScene(t)
	job := question{subject: export}
	s.died(s.job, 0, 0, api.ContainerOOM, killedAt(32, 64))
	s.died(s.job, 0, 60_000, api.ContainerOOM, killedAt(64, 128))
	s.demandOf(job, "", `OOM-killed at 32Mi and 64Mi. To try 128Mi as the memory limit of container "main":`,
		`kubectl patch --local -f job.yaml -o yaml -p '{"spec":{"template":{"spec":{"containers":[{"name":"main","resources":{"limits":{"memory":"128Mi"},"requests":{"memory":"64Mi"}}}]}}}}'`)

	succeed := func(name, index string, limit int64) {
		pod := &corev1.Pod{ObjectMeta: named(name, s.job), Status: corev1.PodStatus{Phase: corev1.PodSucceeded}}
		pod.Annotations = map[string]string{batchv1.JobCompletionIndexAnnotation: index, api.AdaptedAnnotation: "Raised."}
		pod.Spec.Containers = []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"memory": *api.Size(limit * sizes.MiB)}}}}
		s.server.Put("pods", pod)
	}
	succeed("of-another-index", "1", 80)
	s.demandOf(job, "", "!succeeded at")
	succeed("retry", "0", 100)
	s.demandOf(job, "", "OOM-killed at 32Mi and 64Mi; succeeded at 100Mi.", `{"memory":"100Mi"}`)
	s.demandOf(job, "json", `"succeededAt": "100Mi"`)
	s.demandOf(question{subject: history.Subject{Name: "export-0-0"}}, "", "OOM-killed at 32Mi; succeeded at 100Mi.")
}

func TestALeakGetsNoPatch(t *testing.T) {
	s := newScene(t)
	s.died(s.job, 0, 0, api.ContainerOOM, killedAt(32, 64))
	s.died(s.job, 0, 60_000, api.ContainerOOM, killedAt(64, 0))
	s.demandOf(question{subject: export}, "", "OOM-killed at 32Mi and 64Mi. Nothing shows", "!kubectl patch")
}

func TestThePatchFitsTheOwner(t *testing.T) {
	for owner, want := range map[api.Owner]string{
		{APIVersion: "batch/v1", Kind: "CronJob", Name: "a"}:        `kubectl -n team patch cronjob a -p '{"spec":{"jobTemplate":{"spec":{"template":{"spec":{}}}}}}'`,
		{APIVersion: "apps/v1", Kind: "Deployment", Name: "a"}:      `kubectl -n team patch deployment a -p '{"spec":{"template":{"spec":{}}}}'`,
		{APIVersion: "apps/v1", Kind: "Deployment", Name: "a; rm"}:  "",
		{APIVersion: "batch.volcano.sh/v1", Kind: "Job", Name: "a"}: "",
	} {
		if got := commandFor(&api.PodEpitaph{ObjectMeta: named(""), Record: api.PodRecord{Owner: &owner}}, "{}"); got != want {
			t.Errorf("%v: got %s", owner, got)
		}
	}
}

func TestALabelOnTheJobIsPointedOut(t *testing.T) {
	s := newScene(t)
	fakeapi.Edit(s.server, "jobs", s.theJob(), func(job *batchv1.Job) { metav1.SetMetaDataLabel(&job.ObjectMeta, api.AdaptRetriesLabel, "true") })
	s.demand("export", "has no effect there")
	fakeapi.Edit(s.server, "jobs", s.theJob(), func(job *batchv1.Job) { job.Spec.Template.Labels = job.Labels })
	s.demand("export", "!has no effect there")
}
