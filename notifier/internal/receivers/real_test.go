//go:build lab

package receivers

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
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
	broken := httptest.NewServer(http.NotFoundHandler())
	defer broken.Close()
	send := func(owner string, count int) {
		m := sample()
		m.OwnerName, m.Count = owner, count
		lab.Check(t, sendWith(t, m, "alertmanager-url", broken.URL+"\nhttp://"+address))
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
