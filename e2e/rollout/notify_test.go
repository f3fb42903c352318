//go:build lab

package rollout

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http/httptest"
	"strings"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
)

// receivers run on the lab's host, where the notifier's pod reaches them.
type receivers struct {
	alertmanager *lab.Alertmanager
	webhook      lab.Inbox
}

func startReceivers(t *testing.T) *receivers {
	const alertmanager = lab.HostIP + ":9093"
	r := &receivers{alertmanager: lab.StartAlertmanager(t, alertmanager)}
	listener, err := net.Listen("tcp", lab.HostIP+":0")
	lab.Check(t, err)
	server := httptest.NewUnstartedServer(&r.webhook)
	lab.Check(t, server.Listener.Close())
	server.Listener = listener
	server.Start()
	t.Cleanup(server.Close)
	lab.Run(t, "kubectl", "-n", "ops", "create", "secret", "generic", "epitaph-receivers",
		"--from-literal=alertmanager-url=http://"+alertmanager, "--from-literal=webhook-url="+server.URL, "--from-literal=webhook-last-words=true")
	return r
}

// leaveOutFailedJobs filters what may be a message of its own. The released notifier knows no filters.
func leaveOutFailedJobs(t *testing.T) {
	lab.Run(t, "kubectl", "-n", "ops", "patch", "secret", "epitaph-receivers", "-p",
		`{"stringData": {"alertmanager-filter": "code!=JobFailed", "webhook-filter": "code!=JobFailed"}}`)
}

type cloudEvent struct {
	Subject string
	Data    struct {
		Count     int
		Code      string
		LastWords []string
	}
}

func (r *receivers) events(t *testing.T, owner string) (events []cloudEvent) {
	for _, body := range r.webhook.Bodies() {
		var event cloudEvent
		lab.Check(t, json.Unmarshal(body, &event))
		if strings.HasSuffix(event.Subject, "/"+owner) {
			events = append(events, event)
		}
	}
	return events
}

func (r *receivers) awaitEvent(t *testing.T, owner string) cloudEvent {
	lab.Eventually(t, func() error { return lab.Unless(len(r.events(t, owner)) > 0, "the webhook has no event of %s", owner) })
	return r.events(t, owner)[0]
}

func (r *receivers) demandOnce(t *testing.T, owner string) {
	if alerts, events := r.alertmanager.Alerts(owner), r.events(t, owner); len(alerts) != 1 || len(events) != 1 {
		t.Errorf("got %+v and %+v", alerts, events)
	}
}

// fail waits until each of a new Job's pods has its record.
func fail(t *testing.T, job string, pods int) {
	lab.Apply(t, fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {completionMode: Indexed, completions: %d, parallelism: %[2]d,
  backoffLimitPerIndex: 0, template: {metadata: {labels: {team: blue}}, spec: {nodeName: node1, restartPolicy: Never,
    containers: [{name: main, image: "%s", command: [sh, -c, 'echo private words; exit 3']}]}}}}`, job, pods, lab.Image))
	lab.Eventually(t, func() error {
		records := lab.PodRecords(t, "record.owner.name="+job)
		return lab.Unless(len(records) == pods, "got %+v", records)
	})
}

func scaleNotifier(t *testing.T, replicas int) {
	lab.Run(t, "kubectl", "-n", "ops", "scale", "deployment/acme-epitaph-notifier", fmt.Sprint("--replicas=", replicas))
	lab.Eventually(t, func() error {
		pods := lab.Run(t, "kubectl", "-n", "ops", "get", "pods", "-l", "app.kubernetes.io/component=notifier", "-oname")
		return lab.Unless(strings.Count(pods, "\n") == replicas, "got %s", pods)
	})
}

func (r *receivers) test(t *testing.T) {
	fail(t, "export", 3)
	scaleNotifier(t, 0)
	scaleNotifier(t, 1)
	alert, event := r.alertmanager.Await(t, "export"), r.awaitEvent(t, "export")
	if alert.Annotations["count"] != "3" || alert.Labels["cluster"] != "lab" || alert.Labels["label_team"] != "blue" ||
		alert.Annotations["command"] != "kubectl epitaph why -n default job/export" || strings.Contains(fmt.Sprint(alert), "private") {
		t.Errorf("got %+v", alert)
	}
	if event.Data.Count != 3 || fmt.Sprint(event.Data.LastWords) != "[private words]" {
		t.Errorf("got %+v", event)
	}
	if got := r.awaitEvent(t, "hoarder"); got.Data.Code != "StorageLimitPassed" {
		t.Errorf("got %+v", got)
	}

	t.Log("a Job fails while the notifier is away, and the aggregator then forgets its stream")
	scaleNotifier(t, 0)
	fail(t, "missed", 1)
	lab.Run(t, "kubectl", "-n", "ops", "delete", "pod", "-l", "app.kubernetes.io/component=aggregator")
	scaleNotifier(t, 1)
	r.alertmanager.Await(t, "missed")
	r.awaitEvent(t, "missed")
	r.demandOnce(t, "export")
	r.demandOnce(t, "missed")
}
