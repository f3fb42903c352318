package podrecords

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

// restart is the nth of a pod that started in 1970, and crashes once a minute.
func restart(n int32, changes ...func(*api.PodRecord)) api.PodRecord {
	r := api.PodRecord{
		Restart: true, ReasonCode: api.Crashed, Image: "image", RanSeconds: 50, Started: new(metav1.Unix(0, 0)), Time: metav1.Unix(60*int64(n), 0),
	}
	for _, change := range changes {
		change(&r)
	}
	if r.Containers == nil {
		r.Containers = []api.ContainerRecord{{Name: "main", Attempts: []api.Attempt{{ID: fmt.Sprint(n), Number: n, ReasonCode: r.ReasonCode}}}}
	}
	return r
}

func TestEachRestartIsCountedOnce(t *testing.T) {
	oom := func(r *api.PodRecord) { r.ReasonCode = api.ContainerOOM }
	end := func(r *api.PodRecord) { r.Restart = false }
	nextDay := func(r *api.PodRecord) { r.Time.Time = r.Time.Add(24 * time.Hour) }
	deleted := func(r *api.PodRecord) {
		r.Restart, r.ReasonCode, r.Containers = false, api.Deleted, []api.ContainerRecord{}
	}
	for want, records := range map[string][]api.PodRecord{
		"":                                    {restart(1), restart(1), restart(1, oom), restart(1, end)},
		"2 Crashed in 100 s":                  {restart(1), restart(2), restart(2), restart(3)},
		"4 Crashed in 50 s":                   {restart(1), restart(5)},
		"2 Crashed in 0 s":                    {restart(3)},
		"1 Crashed in 50 s":                   {restart(500, nextDay), restart(501, nextDay)},
		"1 ContainerOOM in 50 s":              {restart(1), restart(1, oom), restart(2, deleted), restart(2, deleted)},
		"1 Crashed in 50 s,1 Crashed in 50 s": {restart(1), restart(2, nextDay), restart(3, nextDay, end)},
	} {
		var stored api.PodRecord
		for _, r := range records {
			stored = merge(stored, r)
		}
		var got []string
		for _, tally := range stored.Earlier {
			got = append(got, fmt.Sprintf("%d %s in %d s", tally.Count, tally.ReasonCode, tally.RanSeconds))
		}
		if strings.Join(got, ",") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestALongLoopKeepsItsSum(t *testing.T) {
	var stored api.PodRecord
	for n := range int32(100) {
		stored = merge(stored, restart(n+1, func(r *api.PodRecord) { r.Time.Time = r.Time.Add(time.Duration(n) * 6 * time.Hour) }))
	}
	var sum int32
	for _, tally := range stored.Earlier {
		sum += tally.Count
	}
	if sum != 99 || len(stored.Earlier) != maxTallies {
		t.Errorf("got %+v", stored.Earlier)
	}
}

func TestTheRecordAfterThoseTrimmedEarlyIsMarked(t *testing.T) {
	var all []metav1.Object
	for namespace, seconds := range map[string][]int64{"aged": {1, 11}, "noisy": {20, 21, 22, 23}} {
		for _, second := range seconds {
			all = append(all, &metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint(second), CreationTimestamp: metav1.Unix(second, 0)})
		}
	}
	cutoff := time.Unix(10, 0)
	if got := firstAfter(surplus(all, cutoff, 3), all, cutoff); len(got) != 1 || got[0].GetName() != "22" {
		t.Errorf("got %v", got)
	}
}
