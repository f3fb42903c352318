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

var notInLabelName = regexp.MustCompile(`[^a-zA-Z0-9_]`)

type alert struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	StartsAt    time.Time         `json:"startsAt"`
	EndsAt      time.Time         `json:"endsAt"`
}

// alerts has in its labels only what stays the same while a topic is open. A pod's labels get a prefix, so that none can
// replace one of those.
func alerts(m notice.Message) ([]byte, error) {
	now := time.Now()
	a := alert{
		Labels: map[string]string{
			"alertname": "Epitaph" + string(m.Kind), "severity": "warning", "cluster": m.Cluster, "namespace": m.Namespace,
			"owner_kind": inert(m.OwnerKind), "owner": inert(m.OwnerName), "code": m.Code, "fault": m.Fault,
		},
		Annotations: map[string]string{
			"summary": inert(m.Title()), "description": inert(m.Reason), "advice": inert(m.Advice), "command": m.Command,
			"count": strconv.Itoa(m.Count), "pod": m.Pod, "node": m.Node, "retryable": m.Retryable, "last_words": inertLines(m.LastWords),
		},
		StartsAt: slices.MinFunc([]time.Time{m.First, now}, time.Time.Compare), // a node's clock may be ahead
		EndsAt:   now.Add(alertLife),
	}
	for _, key := range slices.Sorted(maps.Keys(m.Labels)) {
		a.Labels["label_"+notInLabelName.ReplaceAllString(key, "_")] = m.Labels[key]
	}
	empty := func(_, value string) bool { return value == "" }
	maps.DeleteFunc(a.Labels, empty)
	maps.DeleteFunc(a.Annotations, empty)
	return json.Marshal([]alert{a})
}
