package receivers

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"epitaph.dev/epitaph/notifier/internal/notice"
)

// Alertmanager forgets its alerts when it restarts, so an open one is posted again and again, as Prometheus does. It
// spaces the reminders itself.
const alertRepeat, alertLife = time.Minute, 15 * time.Minute

// alertBatch keeps a request of ordinary alerts far below the 1 MiB that proxies commonly allow.
const alertBatch = 64

var notInLabelName = regexp.MustCompile(`[^a-zA-Z0-9_]`)

type alert struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	StartsAt    time.Time         `json:"startsAt"`
	EndsAt      time.Time         `json:"endsAt"`
}

func alerts(batch []notice.Message) ([]byte, error) {
	var all []alert
	for _, m := range batch {
		all = append(all, alertOf(m, time.Now()))
	}
	return json.Marshal(all)
}

// alertOf has in its labels only what stays the same while a topic is open. A pod's labels get a prefix, so that none can
// replace one of those.
func alertOf(m notice.Message, now time.Time) alert {
	a := alert{
		Labels: map[string]string{
			"alertname": "Epitaph" + string(m.Kind), "severity": "warning", "cluster": m.Cluster, "namespace": m.Namespace,
			"owner_kind": inert(m.OwnerKind), "owner": inert(m.OwnerName), "code": m.Code, "fault": m.Fault, "fingerprint": m.Fingerprint,
		},
		Annotations: map[string]string{
			"summary": inert(m.Title()), "description": inert(m.Reason), "advice": inert(m.Advice), "command": m.Command,
			"outcome": inert(m.Outcome),
			"count":   strconv.Itoa(m.Count), "pod": m.Pod, "node": m.Node, "retryable": m.Retryable, "last_words": inertLines(m.LastWords),
		},
		StartsAt: slices.MinFunc([]time.Time{m.First, now}, time.Time.Compare), // a node's clock may be ahead
		// It lasts for as long as its topic is open, even if no repeat gets through.
		EndsAt: slices.MaxFunc([]time.Time{m.OpenUntil, now}, time.Time.Compare).Add(alertLife),
	}
	for _, key := range slices.Sorted(maps.Keys(m.Labels)) {
		a.Labels["label_"+notInLabelName.ReplaceAllString(key, "_")] = m.Labels[key]
	}
	empty := func(_, value string) bool { return value == "" }
	maps.DeleteFunc(a.Labels, empty)
	maps.DeleteFunc(a.Annotations, empty)
	return a
}
