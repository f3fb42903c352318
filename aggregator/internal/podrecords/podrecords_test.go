package podrecords

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"
)

func run(container string, n int, signal string) api.PodRecord {
	return api.PodRecord{
		Containers: []api.ContainerRecord{{Name: container, Attempts: []api.Attempt{{ID: fmt.Sprint(n), Signal: signal}}}},
		Timeline:   []api.Moment{{Time: metav1.Unix(int64(n), 0), What: container + " ended"}},
	}
}

func merged(old, now api.PodRecord) api.PodRecord {
	return merge(&api.PodEpitaph{Record: old}, now, time.Time{})
}

func TestACrashLoopKeepsItsLatestAttempts(t *testing.T) {
	r := run("other", 0, "")
	for n := range 20 {
		r = merged(merged(r, run("main", n, "SIGSEGV")), run("main", n, "")) // again, once the kernel's evidence is gone
	}
	main := r.Containers[0]
	if len(r.Containers) != 2 || len(main.Attempts) != maxAttempts || main.Attempts[0].ID != "15" || main.Signal != "SIGSEGV" ||
		len(r.Timeline) != maxMoments || r.Timeline[0].Time.Unix() != 8 {
		t.Errorf("got %+v", r)
	}
}

func TestTheLargestRecordFits(t *testing.T) {
	long := strings.Repeat("<", 1024)
	r := api.PodRecord{
		PodName: strings.Repeat("n", 253), NodeName: strings.Repeat("n", 253), Reason: long, Caller: long[:128], ReasonCode: api.Crashed,
		Owner: podstate.OwnerOf(&metav1.OwnerReference{APIVersion: long, Kind: long, Name: long}), Labels: map[string]string{"a": "b"},
	}
	for n := range 100 {
		more := run(fmt.Sprintf("%063d", n), n, "SIGSEGV")
		r.Containers = append(r.Containers, more.Containers...)
		r.Timeline = append(r.Timeline, api.Moment{What: long[:200] + fmt.Sprint(n)})
	}
	got := merged(api.PodRecord{}, r)
	if encoded, err := json.Marshal(got); err != nil || len(encoded) > maxRecordBytes || got.Containers[0].Name != r.Containers[0].Name {
		t.Errorf("got %d bytes: %s", len(encoded), encoded)
	}
}

func TestARecordAndItsLastWordsShareOneRecordsRoom(t *testing.T) {
	long := strings.Repeat("<", 400)
	words := api.LastWords{Message: []string{long}, Log: []string{"head"}}
	for range 18 {
		words.Log = append(words.Log, long[:90])
	}
	words.Log = append(words.Log, "end")
	r := run("main", 1, "")
	r.Reason, r.Advice, r.HasLastWords = long+long, long, true
	r.Facts = &api.Facts{Obstacle: &api.Obstacle{Message: long}}

	fitted := fitWords(words)
	record, _ := json.Marshal(merged(api.PodRecord{}, r))
	encoded, _ := json.Marshal(fitted)
	if len(record)+len(encoded)+lastWordsMetadataBytes > maxRecordBytes || fitted.Log[0] != "head" || fitted.Log[len(fitted.Log)-1] != "end" {
		t.Errorf("got %s and %s", record, encoded)
	}
}

func TestAStaleVerdictDoesNotUndoABetterOne(t *testing.T) {
	stale := api.PodRecord{ReasonCode: api.Unknown, Evidence: api.EvidenceAPIOnly, Time: metav1.Unix(5, 0)}
	for name, c := range map[string]struct {
		old  api.PodRecord
		kept bool
	}{
		"a panic":                   {api.PodRecord{ReasonCode: api.NodeKernelPanic}, true},
		"a panic that it outlived":  {api.PodRecord{ReasonCode: api.NodeKernelPanic, Restart: true}, false},
		"a crash":                   {api.PodRecord{ReasonCode: api.Crashed, Time: stale.Time}, true},
		"an earlier one":            {api.PodRecord{ReasonCode: api.Crashed}, false},
		"a loss that is taken back": {api.PodRecord{ReasonCode: api.NodeLost, Time: stale.Time}, false},
	} {
		c.old.Evidence = api.EvidenceComplete
		if got := merged(c.old, stale); (got.ReasonCode == c.old.ReasonCode) != c.kept {
			t.Errorf("%s: got %s", name, got.ReasonCode)
		}
	}
}

func TestOnlyAStormsLastWordsAreThinnedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := NewLastWordsPolicy()
		kept := func(owner *api.Owner, deaths int, every time.Duration) (count int) {
			for range deaths {
				if policy.withinRate("batch", owner) {
					count++
				}
				time.Sleep(every)
			}
			return count
		}
		storm := kept(&api.Owner{UID: "storm"}, 3000, time.Second/300)
		steady := kept(&api.Owner{UID: "steady"}, 3000, time.Second)
		if bare := kept(nil, 3000, 0); storm != wordsAtOnce+9 || steady != 3000 || bare != 3000 {
			t.Errorf("kept %d of a storm's, %d of one death a second, and %d of pods without an owner", storm, steady, bare)
		}
	})
}

func TestDeletingALoopingPodKeepsItsFailure(t *testing.T) {
	for name, then := range map[string]func(*pod){
		"while it waits": func(*pod) {},
		"while it runs":  func(p *pod) { p.start(0) },
		"in a drain": func(p *pod) {
			p.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "EvictionByEvictionAPI"}}
		},
	} {
		inWorld(t, func(w *world) {
			p := w.newPod("team", "", 1).loop(3, time.Minute)
			before := w.records("")[0].Record
			time.Sleep(30 * time.Second)
			then(p)
			p.delete().judge(saying("terminated")).judge(saying("terminated"))

			r := w.records("")[0].Record
			kept := r.ReasonCode == api.ContainerOOM && r.Reason == before.Reason && r.Advice == before.Advice && r.Facts != nil
			if !kept || !r.HasLastWords || w.words()[0].Words.Log[0] != "out of memory" {
				t.Errorf("%s: got %+v and %+v", name, r, w.words()[0].Words)
			}
			latest, err := w.store.Load(w.t.Context(), p.Pod)
			if err != nil || latest.Restart || latest.Fault != api.FaultOperator {
				t.Errorf("%s: the latest death is %+v, %v", name, latest, err)
			}
			if got := w.demandDeaths(week, 4); got.Platform.Deaths != 1 {
				t.Errorf("%s: got %+v", name, got.Causes)
			}
		})
	}
}

func TestDeletingAPodThatHasRecoveredIsADeletion(t *testing.T) {
	for crashes, healthyFor := range map[int]time.Duration{1: time.Minute, 3: time.Hour} {
		inWorld(t, func(w *world) {
			p := w.newPod("team", "", 1).loop(crashes, time.Minute)
			p.start(0)
			time.Sleep(healthyFor)
			p.delete().judge()
			if r := w.records("")[0].Record; r.ReasonCode != api.Deleted || r.Restart {
				t.Errorf("got %+v", r)
			}
			w.demandDeaths(week, crashes+1)
		})
	}
}

func TestARunIsCountedOnceWhateverItsVerdicts(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.newPod("team", "job", 1).loop(1, time.Minute)
		behind := &pod{Pod: p.DeepCopy(), w: w}
		p.loop(2, time.Minute)
		behind.judge()
		w.demandDeaths(week, 3)

		status := &p.Status.ContainerStatuses[0] // the third run turns out to have ended the pod
		status.State, status.LastTerminationState = status.LastTerminationState, corev1.ContainerState{}
		p.Status.Phase = corev1.PodFailed
		p.judge()
		if w.demandDeaths(week, 3); w.records("")[0].Record.Restart {
			t.Error("the record is still about a restart")
		}
	})
}

func TestTheKubeletMayCountAfresh(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.newPod("team", "job", 2).loop(5, time.Minute)
		for i := range p.Status.ContainerStatuses {
			p.Status.ContainerStatuses[i].RestartCount = -1
		}
		p.loop(3, time.Minute)
		w.demandDeaths(week, 16)
	})
}

// The records are as c815223 and 377a3b1 left them after a pod's third restart.
func TestTheCountGoesOnFromAnEarlierReleasesRecord(t *testing.T) {
	for want, record := range map[int]string{
		1: `{"restart": true, "time": "2000-01-01T00:03:00Z", "reasonCode": "ContainerOOM", "fault": "Workload", "containers": [
			{"name": "container-0", "restarts": 2, "attempts": [{"id": "000000000002", "reasonCode": "ContainerOOM"}]}]}`,
		3: `{"restart": true, "time": "2000-01-01T00:03:00Z", "reasonCode": "ContainerOOM", "fault": "Workload", "started": "2000-01-01T00:00:00Z",
			"earlier": [{"last": "2000-01-01T00:02:00Z", "reasonCode": "ContainerOOM", "fault": "Workload", "count": 2, "ranSeconds": 4}],
			"containers": [{"name": "container-0", "restarts": 2, "attempts": [{"id": "000000000002", "number": 3, "reasonCode": "ContainerOOM"}]}]}`,
	} {
		for _, judgedAgain := range []bool{false, true} {
			inWorld(t, func(w *world) {
				p := w.newPod("team", "job", 1).loop(3, time.Minute)
				stored := w.records("")[0]
				stored.Record = api.PodRecord{PodUID: p.UID}
				w.must(yaml.UnmarshalStrict([]byte(record), &stored.Record))
				w.put("podepitaphs", &stored)
				if judgedAgain {
					p.judge()
				}
				w.demandDeaths(week, want)
				p.loop(2, time.Minute)
				w.demandDeaths(week, want+2)
			})
		}
	}
}

func TestOnlyALivingNamespacesRefusalIsALoss(t *testing.T) {
	inWorld(t, func(w *world) {
		refusal := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("exceeded quota"))
		w.store.Client = w.client(&fakeapi.Client{Server: w.server, Before: func(_ context.Context, r *fakeapi.Request) error {
			if r.Verb == "create" {
				return refusal
			}
			return nil
		}})
		w.failures("team", "job", 2, 0)
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
		w.failures("team", "job", 1, 0)
		if w.lost(lostRefused) != 2 {
			t.Errorf("got %d", w.lost(lostRefused))
		}
	})
}
