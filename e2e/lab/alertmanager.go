//go:build lab

package lab

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"
)

// Inbox keeps the bodies that are posted to it.
type Inbox struct {
	mu     sync.Mutex
	bodies [][]byte
}

func (i *Inbox) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a part of one fails whoever decodes it
	i.mu.Lock()
	defer i.mu.Unlock()
	i.bodies = append(i.bodies, body)
}

// Bodies returns those so far.
func (i *Inbox) Bodies() [][]byte {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.bodies)
}

// Alertmanager is the real one, with a route that groups by owner and ends at an Inbox.
type Alertmanager struct {
	*Process
	inbox Inbox
}

// Alert is as Alertmanager passes it on.
type Alert struct{ Labels, Annotations map[string]string }

// StartAlertmanager runs one until the test ends.
func StartAlertmanager(t *testing.T, address string) *Alertmanager {
	t.Helper()
	am := &Alertmanager{}
	receiver := httptest.NewServer(&am.inbox)
	t.Cleanup(receiver.Close)
	dir := t.TempDir()
	config := `
route: {receiver: owner, group_by: [alertname, namespace, owner], group_wait: 1s, group_interval: 1s}
receivers: [{name: owner, webhook_configs: [{url: "` + receiver.URL + `", send_resolved: false}]}]`
	Check(t, os.WriteFile(dir+"/config.yaml", []byte(config), 0o600))
	am.Process = Start(t, os.Getenv("EPITAPH_ALERTMANAGER"),
		"--config.file="+dir+"/config.yaml", "--storage.path="+dir, "--web.listen-address="+address, "--cluster.listen-address=")
	AwaitURL(t, "http://"+address+"/-/ready")
	return am
}

// Alerts has an entry for each time that the receiver was told of an owner's alert.
func (am *Alertmanager) Alerts(owner string) (alerts []Alert) {
	for _, body := range am.inbox.Bodies() {
		var notification struct{ Alerts []Alert }
		Check(am.t, json.Unmarshal(body, &notification))
		alerts = append(alerts, slices.DeleteFunc(notification.Alerts, func(a Alert) bool { return a.Labels["owner"] != owner })...)
	}
	return alerts
}

// Await returns the first of those.
func (am *Alertmanager) Await(t *testing.T, owner string) Alert {
	t.Helper()
	Eventually(t, func() error { return Unless(len(am.Alerts(owner)) > 0, "the receiver has no alert of %s", owner) })
	return am.Alerts(owner)[0]
}
