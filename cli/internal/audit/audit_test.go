package audit

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/cli/internal/history"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"epitaph.dev/epitaph/internal/wire"

	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/yaml"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestWhichJobsFailWithTheirNode(t *testing.T) {
	const ours, theirs = `{action: Ignore, onPodConditions: [{type: epitaph.dev/Retryable}]}`, `{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}`
	const strict = `{action: FailJob, onExitCodes: {operator: NotIn, values: [42]}}`
	for spec, want := range map[string]bool{
		`{}`: false, `{backoffLimit: 0}`: true, `{backoffLimitPerIndex: 0}`: true,
		`{backoffLimit: 0, podFailurePolicy: {rules: [` + theirs + `]}}`: true,
		`{backoffLimit: 0, podFailurePolicy: {rules: [` + ours + `]}}`:   false,
		`{podFailurePolicy: {rules: [` + strict + `, ` + ours + `]}}`:    true,
		`{podFailurePolicy: {rules: [` + ours + `, ` + strict + `]}}`:    false,
	} {
		var job batchv1.JobSpec
		if err := yaml.Unmarshal([]byte(spec), &job); err != nil || (failsOnNodeDeath(&job) != "") != want {
			t.Errorf("%s: got %q and %v", spec, failsOnNodeDeath(&job), err)
		}
	}
}

func TestAuditSuggestsASizeOnlyFromUseThatHasSettled(t *testing.T) {
	for _, c := range []struct {
		phase           corev1.PodPhase
		age             time.Duration
		peak, perSecond int64
		want            string
	}{
		{corev1.PodPending, time.Hour, 4096, 0, "1Gi, as a start"},
		{corev1.PodRunning, time.Second, 4096, 0, "1Gi, as a start"},
		{corev1.PodRunning, time.Hour, 4096, 100, "64Mi, for a peak of 4 KiB"},
		{corev1.PodRunning, time.Hour, 330 * mib, mib, "no size yet: a pod holds 330 MiB and still grows by 1 MiB/s"},
		{corev1.PodRunning, time.Minute, 330 * mib, 100, "704Mi, for a peak of 330 MiB"},
	} {
		inv := emptyInventory()
		inv.addPod(&corev1.Pod{Spec: withEmptyDir, Status: corev1.PodStatus{Phase: c.phase, StartTime: new(metav1.NewTime(time.Now().Add(-c.age)))}})
		for _, pod := range inv.ofPod {
			places := []*epitaphv1.PlaceUse{{Place: &epitaphv1.Place{Kind: wire.EmptyDir, Name: "work"}, Peak: c.peak}}
			pod.addUse(&epitaphv1.PodUse{Peak: c.peak, PerSecond: c.perSecond, Places: places})
		}
		if got := inv.risks(); len(got) != 1 || !strings.Contains(got[0].Fix, c.want) {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestAuditLeavesFinishedJobs(t *testing.T) {
	for condition, want := range map[batchv1.JobConditionType]int{batchv1.JobComplete: 0, batchv1.JobFailed: 0, batchv1.JobSuspended: 1} {
		var job controller
		job.Spec.Template.Spec = withEmptyDir
		job.Status.Conditions = []batchv1.JobCondition{{Type: condition, Status: corev1.ConditionTrue}}
		inv := emptyInventory()
		inv.addController(schema.GroupKind{Group: "batch", Kind: "Job"}, &job)
		if got := inv.risks(); len(got) != want {
			t.Errorf("%s: got %+v", condition, got)
		}
	}
}

func emptyInventory() *inventory {
	return &inventory{workloads: map[api.Workload]*workload{}, ofPod: map[types.UID]runningPod{}, defaulted: map[string]bool{"": true}}
}

var withEmptyDir = corev1.PodSpec{Volumes: []corev1.Volume{{Name: "work", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}}

func TestAnOwnerInAnotherNamespaceIsOnlyAClaim(t *testing.T) {
	ownedBy := func(namespace, name, kind, owner string) metav1.ObjectMeta {
		reference := metav1.OwnerReference{APIVersion: "apps/v1", Kind: kind, Name: owner, UID: types.UID(owner), Controller: new(true)}
		return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name), OwnerReferences: []metav1.OwnerReference{reference}}
	}
	inv := emptyInventory()
	inv.topOwners = map[history.OwnerKey]api.Workload{}
	inv.addController(schema.GroupKind{Group: "apps", Kind: "ReplicaSet"}, &controller{Metadata: ownedBy("team", "web-1", "Deployment", "web")})
	inv.addPod(&corev1.Pod{ObjectMeta: ownedBy("hostile", "claimant", "ReplicaSet", "web-1"), Status: corev1.PodStatus{Phase: corev1.PodRunning}})
	if inv.workloads[api.Workload{Namespace: "hostile", Kind: "ReplicaSet", Name: "web-1"}] == nil {
		t.Errorf("the audit has %v", inv.workloads)
	}
}

func TestAuditSuggestsTheExamplesPolicy(t *testing.T) {
	var example batchv1.Job
	var suggested []batchv1.PodFailurePolicyRule
	manifest, err := os.ReadFile("../../../deploy/examples/job.yaml")
	err = errors.Join(err, yaml.Unmarshal(manifest, &example), yaml.UnmarshalStrict([]byte("["+suggestedRules+"]"), &suggested))
	if err != nil || !reflect.DeepEqual(suggested, example.Spec.PodFailurePolicy.Rules) {
		t.Errorf("got %+v and %v", suggested, err)
	}
}
