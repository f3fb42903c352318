//go:build lab

package receivers

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/notifier/internal/digest"
	"epitaph.dev/epitaph/notifier/internal/notice"
)

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	lab.Check(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func TestTheRealAlertmanagerNotifiesOnceAndLearnsAgainAfterARestart(t *testing.T) {
	address := freeAddress(t)
	am := lab.StartAlertmanager(t, address)
	send := func(owner string, count int) {
		m := sample()
		m.OwnerName, m.Count = owner, count
		lab.Check(t, sendWith(t, m, "alertmanager-url", "http://"+address))
	}
	send("export", 3)
	got := am.Await(t, "export")
	if got.Labels["severity"] != "warning" || got.Labels["label_severity"] != "critical" || got.Labels["label_app_kubernetes_io_name"] != "export" ||
		got.Labels["cluster"] != "prod" || got.Annotations["count"] != "3" || got.Annotations["description"] != sample().Reason {
		t.Errorf("got %+v", got)
	}
	send("export", 4)
	send("marker", 1)
	am.Await(t, "marker")
	if all := am.Alerts("export"); len(all) != 1 {
		t.Errorf("got %+v", all)
	}

	am.Stop(syscall.SIGKILL)
	am = lab.StartAlertmanager(t, address)
	send("export", 5)
	if got := am.Await(t, "export"); got.Annotations["count"] != "5" {
		t.Errorf("got %+v", got)
	}
}

type storedAlert struct {
	Labels map[string]string
	EndsAt time.Time
}

func activeAlerts(t *testing.T, address string) (alerts []storedAlert) {
	response, err := http.Get("http://" + address + "/api/v2/alerts")
	lab.Check(t, err)
	defer response.Body.Close()
	lab.Check(t, json.NewDecoder(response.Body).Decode(&alerts))
	return alerts
}

func TestTheRealAlertmanagerGetsAllBesideAHungReplica(t *testing.T) {
	address := freeAddress(t)
	am := lab.StartAlertmanager(t, address)
	hung, err := net.Listen("tcp", "127.0.0.1:0") // it never accepts
	lab.Check(t, err)
	defer hung.Close()
	receiver, settings := configure(t, "alertmanager-url", "http://"+hung.Addr().String()+"\nhttp://"+address)
	began := time.Now().Truncate(time.Millisecond) // as Alertmanager keeps times
	p := startPipeline(t, receiver, settings, deaths("batch", 120))
	am.Await(t, "job-119")
	lab.Eventually(t, func() error {
		return lab.Unless(p.count("2", "sent") >= 120, "it has sent %d", p.count("2", "sent"))
	})
	alerts := activeAlerts(t, address)
	if len(alerts) != 120 {
		t.Errorf("it has %d alerts", len(alerts))
	}
	for _, a := range alerts {
		if a.EndsAt.Before(began.Add(time.Hour + alertLife)) {
			t.Fatalf("without repeats, %v would lapse while its topic is open", a)
		}
	}

	lab.Check(t, hung.Close())
	lab.Eventually(t, func() error { return lab.Unless(p.count("1", "failed") > 0, "no failure is counted") })
	if p.count("1", "sent") != 0 || p.count("2", "failed") != 0 {
		t.Error("the replicas are mixed up")
	}
}

func TestTheRealAlertmanagerSaysWhyItRejectsABatchAndTakesASummary(t *testing.T) {
	address := freeAddress(t)
	am := lab.StartAlertmanager(t, address)
	receiver, settings := configure(t, "alertmanager-url", "http://"+address)
	summary := notice.Message{Notice: notice.Notice{Topic: sample().Summary()}}
	summary.Absorb(sample())
	lab.Check(t, receiver.Send(t.Context(), settings, 0, []notice.Message{sample(), summary}))
	if got := am.Await(t, "batch"); got.Labels["code"] != "Storm" || got.Labels["label_app_kubernetes_io_name"] != "export" || got.Annotations["count"] != "3" {
		t.Errorf("got %+v", got)
	}

	receiver.encode = func([]notice.Message) ([]byte, error) { return []byte(`[{"labels": {}}]`), nil }
	err := receiver.Send(t.Context(), settings, 0, nil)
	if !errors.Is(err, digest.ErrRejected) || !strings.Contains(err.Error(), "at least one label pair required") {
		t.Errorf("got %v", err)
	}
}

func TestTheCollectorsReceiverSaysWhyItRejects(t *testing.T) {
	address := freeAddress(t)
	lab.Start(t, "otlp-receiver", address).AwaitLog("listening")
	receiver, settings := configure(t, "otlp-url", "http://"+address)
	receiver.encode = func([]notice.Message) ([]byte, error) { return []byte("\x0a\x7f"), nil }
	err := receiver.Send(t.Context(), settings, 0, nil)
	if !errors.Is(err, digest.ErrRejected) || !strings.HasSuffix(fmt.Sprint(err), "400 Bad Request: unexpected EOF") {
		t.Errorf("got %v", err)
	}
}

func TestTheCollectorsReceiverReadsTheRecord(t *testing.T) {
	address := freeAddress(t)
	collector := lab.Start(t, "otlp-receiver", address)
	collector.AwaitLog("listening")
	m := sample()
	m.LastWords = []string{"panic: oh"}
	lab.Check(t, sendWith(t, m, "otlp-url", "http://"+address))
	collector.AwaitLog(`"body"`)

	var got struct {
		Body, EventName, Severity string
		Resource, Attributes      map[string]any
	}
	_, line, _ := strings.Cut(collector.Log(), "\n")
	lab.Check(t, json.Unmarshal([]byte(line), &got))
	for key, want := range map[string]string{
		"k8s.cluster.name": "prod", "k8s.namespace.name": "batch", "k8s.job.name": "export", "k8s.pod.name": "export-1", "k8s.pod.uid": "uid",
		"k8s.node.name": "node1", "k8s.container.name": "main", "k8s.pod.label.app.kubernetes.io/name": "export",
	} {
		if got.Resource[key] != want {
			t.Errorf("%s is %v", key, got.Resource[key])
		}
	}
	if got.Body != m.Reason || got.EventName != "epitaph.pod.death" || got.Severity != "Warn" || got.Attributes["epitaph.count"] != 3.0 ||
		got.Attributes["epitaph.command"] != m.Command || got.Attributes["epitaph.last_words"] != "panic: oh" {
		t.Errorf("got %+v", got)
	}
}
