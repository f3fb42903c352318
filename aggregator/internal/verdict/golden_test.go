package verdict

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func demandGolden(t *testing.T, name, got string) {
	t.Helper()
	file := "testdata/" + name
	if *update {
		if err := os.WriteFile(file, []byte(got), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s differs; if that is meant, run this test with -update:\n%s", file, diff)
	}
}

func (d death) evidence(t *testing.T) evidence.Evidence {
	e := d.start()
	for _, add := range d.allPieces(t) {
		add(&e)
	}
	return e
}

// describe has all of a verdict that a user can see.
func (d death) describe(t *testing.T) string {
	e := d.evidence(t)
	v, ok := judge(d.pod, e)
	if !ok {
		return "  no verdict\n"
	}
	r := v.Record(d.pod, e)
	text := fmt.Sprintf("  %s by %s, fault %s, retryable %s, stage %d, routine %v, tentative %v, %s\n  %s\n  > %s\n",
		r.ReasonCode, r.Caller, r.Fault, r.Retryable, v.Stage, v.Routine, v.Tentative, r.Evidence, r.Reason, r.Advice)
	if r.Facts != nil || r.Culprit != nil {
		details, _ := json.Marshal([]any{r.Facts, r.Culprit})
		text += "  " + string(details) + "\n"
	}
	return text
}

// rareDeaths are the sentences that no other table has.
func rareDeaths() map[string]death {
	killing := func(message string) []piece { return []piece{event("Killing", "kubelet", message, 70)} }
	deadline := func(p *corev1.Pod) {
		p.Spec.ActiveDeadlineSeconds, p.Status.StartTime = new(int64(60)), new(metav1.Unix(10, 0))
	}
	lost := failedPod(255, reason("Unknown"))
	mirror := func(p *corev1.Pod) { p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"} }
	forced := func(p *corev1.Pod) { p.DeletionGracePeriodSeconds = new(int64(0)) }
	gone := func(e *evidence.Evidence) { e.Gone = true }
	overrun := func(e *evidence.Evidence) {
		e.Overruns = map[evidence.StorageLimit]*epitaphv1.StorageUse{{Volume: "work"}: {UsedBytes: 3 << 29, LargestFile: "a.csv", LargestFileBytes: 1 << 30}}
	}
	const lowOnDisk, kubeSystem = "The node was low on resource: ephemeral-storage. ", "system:serviceaccount:kube-system:"
	return map[string]death{
		"a remedy": {pod: failedPod(1, disruption("EvictionByEvictionAPI"), func(p *corev1.Pod) {
			loop := &cause.Loop{Container: "main", BackOff: 80 * time.Second, MaxBackOff: 30 * time.Second}
			p.Status.Conditions = append(p.Status.Conditions, cause.Remedy{Loop: loop}.Condition())
		}), exit: stopped},
		"a postStart hook":      {pod: failedPod(1), exit: stopped, pieces: killing("FailedPostStartHook")},
		"an alarm":              {pod: failedPod(142), exit: `exit_code: 142 fatal_signal {number: 14 origin: ORIGIN_KERNEL}`},
		"an odd status":         {pod: failedPod(1, reason("Odd"))},
		"no failed container":   {pod: failedPod(0)},
		"a pod's deadline":      {pod: failedPod(1, deadline, status("DeadlineExceeded", "")), exit: stopped},
		"a measured overrun":    {pod: failedPod(1, evictedWith(`Usage of EmptyDir volume "work" exceeds the limit "1Gi". `)), pieces: []piece{overrun}},
		"a node's own growth":   {pod: failedPod(1, evictedWith(lowOnDisk)), exit: stopped, pieces: []piece{share("ephemeral-storage", 1, 1), func(e *evidence.Evidence) { e.ImagesRemoved = true }}},
		"nobody's growth":       {pod: failedPod(1, evictedWith(lowOnDisk)), exit: stopped, pieces: []piece{share("ephemeral-storage", 150, 450)}},
		"an Event alone":        {pod: failedPod(1), pieces: []piece{event("Preempting", "kubelet", "", 99)}},
		"a panic":               {pod: lost, pieces: []piece{nodeDied(api.NodeRecord{ReasonCode: api.NodeKernelPanic, Message: "sysrq"})}},
		"an inferred panic":     {pod: lost, pieces: []piece{nodeDied(api.NodeRecord{ReasonCode: api.NodeKernelPanic, Message: "BUG", Inferred: true})}},
		"a reboot":              {pod: failedPod(255, reason("Unknown"), restarted), pieces: []piece{nodeDied(api.NodeRecord{ReasonCode: api.NodeRebooted})}},
		"a person's removal":    {pod: lost, pieces: []piece{nodeDied(api.NodeRecord{ReasonCode: api.NodeLost, RemovedBy: "alice"})}},
		"a static pod":          {pod: failedPod(1, deleting, mirror), exit: stopped},
		"a device's taint":      {pod: failedPod(1, disruption("DeletionByDeviceTaintManager")), exit: stopped},
		"a new disruption":      {pod: failedPod(1, disruption("Eclipse")), exit: stopped},
		"a forced deletion":     {pod: failedPod(0, frozen, deleting, forced), pieces: []piece{gone}},
		"a person's force":      {pod: failedPod(0, frozen, deleting, forced), pieces: []piece{gone, caller("alice")}},
		"a deleted Job":         {pod: failedPod(1, deleting, ownedBy("Job")), exit: stopped},
		"a deleted namespace":   {pod: failedPod(1, deleting), exit: stopped, pieces: []piece{caller(kubeSystem + "namespace-controller")}},
		"an unknown evictor":    {pod: failedPod(1, disruption("EvictionByEvictionAPI")), exit: stopped, pieces: []piece{event("Evicted", "bot", "for fun", 70)}},
		"Volcano's reclaim":     {pod: failedPod(1, deleting), exit: stopped, pieces: []piece{event("Evict", "volcano", "Pod is evicted, because of reclaim", 70)}},
		"Volcano's shuffle":     {pod: failedPod(1, deleting), exit: stopped, pieces: []piece{event("Evict", "volcano", "Pod is evicted, because of shuffle", 70)}},
		"a Job that waited":     {pod: failedPod(0, neverRan, deleting, ownedBy("Job"), waitingFor("ErrImagePull")), pieces: []piece{gone, job(batchv1.JobSpec{ActiveDeadlineSeconds: new(int64(60))})}},
		"a start out of memory": {pod: notStarted("container init was OOM-killed (memory limit too low?)")},
	}
}

func waitingFor(reason string) change {
	return func(p *corev1.Pod) {
		p.Status.ContainerStatuses[0].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: "a:b: not found"}}
	}
}

func nodeDied(r api.NodeRecord) piece {
	return func(e *evidence.Evidence) {
		record := r
		record.NodeName, record.Time = "n", metav1.Unix(50, 0)
		e.Death, e.Lost = &record, api.LostPod{Name: "p", Containers: []string{"id"}}
	}
}

func allDeaths() map[string]death {
	all := deaths()
	for name, d := range rareDeaths() {
		all["rare: "+name] = d
	}
	for name, c := range exitCases() {
		all["exit: "+name] = death{pod: c.pod, exit: c.exit}
	}
	for name, c := range factCases() {
		all["fact: "+name] = death{pod: c.pod, exit: c.exit}
	}
	for name, c := range errorCases() {
		all["error: "+name] = c.death
	}
	for name, d := range peerDeaths() {
		all["peer: "+name] = d
	}
	return all
}

func TestGoldenVerdicts(t *testing.T) {
	var text strings.Builder
	all := allDeaths()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		text.WriteString(name + "\n" + all[name].describe(t))
	}
	demandGolden(t, "verdicts.txt", text.String())
}
