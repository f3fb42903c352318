//go:build lab

package operate

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

const aggregator = "10.77.0.12:9470"

func testStreams(t *testing.T) {
	dir := t.TempDir()
	token := lab.WatcherToken(t, "tool", "default")
	authority := filepath.Join(dir, "ca.crt")
	tokenFile := filepath.Join(dir, "token")
	example := filepath.Join(dir, "example")
	lab.Check(t, os.WriteFile(authority,
		[]byte(lab.Run(t, "kubectl", "-n", lab.Namespace, "get", "configmap", "epitaph-ca", "-o", `jsonpath={.data.ca\.crt}`)), 0o600))
	lab.Check(t, os.WriteFile(tokenFile, []byte(token), 0o600))
	lab.Run(t, "go", "build", "-o", example, lab.Repo+"/examples/watch")
	grpcurl := func(args ...string) []string {
		return append([]string{"-cacert", authority, "-authority", "epitaph-aggregator.epitaph-system.svc"}, args...)
	}
	if got := lab.Run(t, "grpcurl", grpcurl(aggregator, "list")...) + lab.Run(t, "grpcurl", grpcurl(aggregator, "grpc.health.v1.Health/Check")...); !strings.Contains(got, "epitaph.v1.WatchService") || !strings.Contains(got, `"SERVING"`) {
		t.Errorf("got %s", got)
	}
	follow := func(cursor string) *lab.Process {
		request := `{"namespace": "default", "kinds": ["podVerdict"], "fillGaps": true, "cursor": "` + cursor + `"}`
		return lab.Start(t,
			"grpcurl", grpcurl("-H", "authorization: Bearer "+token, "-d", request, aggregator, "epitaph.v1.WatchService/Watch")...)
	}
	die := func(name string) {
		lab.Create(t, lab.NewPod(name, "node1", lab.Overflow))
		lab.AwaitVerdict(t, name, api.Crashed, "kernel", api.RetryableUnknown, "SIGSEGV")
	}

	first := follow("")
	consumer := lab.Start(t, example, "-address", aggregator, "-ca", authority, "-token-file", tokenFile, "-namespace", "default")
	watch := lab.Start(t, "kubectl", "epitaph", "watch")
	first.AwaitLog(`"cursor"`)
	consumer.AwaitLog("watching")
	watch.AwaitLog("Watching the namespace default")
	die("before")
	first.AwaitLog(`(?s)"name": "before".*"cursor"`)
	watch.AwaitLog(`containerExit +default/before +Process "sh" ended with code 139`)

	t.Log("grpcurl is away for one death, and then for a restart and another")
	first.Stop(syscall.SIGKILL)
	cursors := regexp.MustCompile(`"cursor": "(.*)"`).FindAllStringSubmatch(first.Log(), -1)
	die("missed")
	lab.Run(t, "kubectl", "-n", lab.Namespace, "delete", "pod", "-l", "app.kubernetes.io/component=aggregator")
	die("after")
	second := follow(cursors[len(cursors)-1][1])
	second.AwaitLog(`(?s)^\{\s*"gap": \{\s*"reason": "restarted".*"name": "missed".*"replayed": true.*"name": "after"`)
	die("live")
	second.AwaitLog(`"name": "live"`)
	consumer.AwaitLog(`(?s)default/before Crashed.*a gap \(restarted\).*default/after Crashed.*default/live Crashed`)
	watch.AwaitLog(`(?s)Events may be missing here \(restarted\).*podVerdict +default/live +Crashed`)
	watch.Stop(syscall.SIGTERM)
	t.Log(watch.Log())
}
