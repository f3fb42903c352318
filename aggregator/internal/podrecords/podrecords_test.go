package podrecords

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

func run(container string, n int, signal string) api.PodRecord {
	return api.PodRecord{
		Containers: []api.ContainerRecord{{Name: container, Attempts: []api.Attempt{{ID: fmt.Sprint(n), Signal: signal}}}},
		Timeline:   []api.Moment{{Time: metav1.Unix(int64(n), 0), What: container + " ended"}},
	}
}

func TestACrashLoopKeepsItsLatestAttempts(t *testing.T) {
	r := run("other", 0, "")
	for n := range 20 {
		r = merge(merge(r, run("main", n, "SIGSEGV")), run("main", n, "")) // again, once the kernel's evidence is gone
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
	got := merge(api.PodRecord{}, r)
	if encoded, err := json.Marshal(got); err != nil || len(encoded) > maxRecordBytes || got.Containers[0].Name != r.Containers[0].Name {
		t.Errorf("got %d bytes: %s", len(encoded), encoded)
	}
}

func TestSurplus(t *testing.T) {
	var records []metav1.Object
	for namespace, seconds := range map[string][]int64{"quiet": {1, 11}, "middling": {12, 13, 14}, "noisy": {20, 21, 22, 23, 24, 25}} {
		for _, second := range seconds {
			records = append(records, &metav1.ObjectMeta{
				Namespace: namespace, Name: fmt.Sprint(second), CreationTimestamp: metav1.Unix(second, 0),
			})
		}
	}
	for limit, want := range map[int]string{10: "1", 7: "1 20 21 22", 5: "1 20 21 22 12 23", 1: "1 20 21 22 12 23 13 24 11 14"} {
		var got []string
		for _, record := range surplus(records, time.Unix(10, 0), limit) {
			got = append(got, record.GetName())
		}
		if strings.Join(got, " ") != want {
			t.Errorf("limit %d: got %v, want %s", limit, got, want)
		}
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
	record, _ := json.Marshal(merge(api.PodRecord{}, r))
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
		if got := merge(c.old, stale); (got.ReasonCode == c.old.ReasonCode) != c.kept {
			t.Errorf("%s: got %s", name, got.ReasonCode)
		}
	}
}

func TestOnlyAStormsLastWordsAreThinnedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := NewLastWordsPolicy()
		kept := func(owner *api.Owner, deaths int, every time.Duration) (count int) {
			for range deaths {
				if policy.withinRate(owner) {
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
