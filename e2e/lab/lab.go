//go:build lab

// Package lab gives tests the running lab. scripts/test starts them inside its network.
package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// Where things are.
const (
	Repo          = "../.."
	Namespace     = "epitaph-system"
	HostIP        = "10.77.0.1"
	Image         = "lab.local/busybox:1"
	RuntimesImage = "lab.local/runtimes:1"
	// LongWait is for what needs a guest, or a whole fleet: on a busy host, an emulated guest can take more than 5 minutes
	// from a reboot to a running agent.
	LongWait = 10 * time.Minute
)

// WaitLimit is how long a test waits for anything. It only ends a hang. Connect raises it in a lab that has guests.
var WaitLimit = time.Minute

// The cluster's administrator.
var (
	Client kubernetes.Interface
	Config *rest.Config
)

// Connect is for TestMain. These tests delete Nodes, so it refuses any cluster but the lab's.
func Connect() {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	bridge, _ := net.InterfaceByName("br0")
	if err != nil || config.Host != "https://"+HostIP || bridge == nil || bridge.HardwareAddr.String() != "52:54:00:77:00:fe" {
		fmt.Fprintln(os.Stderr, "these tests run only inside the lab; use: make test")
		os.Exit(1)
	}
	guests, err := Try(nil, Repo+"/scripts/lab", "guests")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	if strings.TrimSpace(guests) != "" {
		WaitLimit = LongWait
	}
	config.QPS = -1
	Config = config
	Client = kubernetes.NewForConfigOrDie(config)
}

// Check fails the test on an error.
func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Unless is an error unless a condition holds.
func Unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// AwaitURL waits until a GET of the URL succeeds.
func AwaitURL(t *testing.T, url string) {
	t.Helper()
	Eventually(t, func() error {
		_, err := Try(nil, "curl", "-fs", "--noproxy", "*", "--max-time", "30", url)
		return err
	})
}

// Eventually repeats a check until it returns nil.
func Eventually(t *testing.T, check func() error) {
	t.Helper()
	EventuallyWithin(t, WaitLimit, check)
}

// EventuallyWithin is for a wait that spans one of the product's or Kubernetes' longer intervals.
func EventuallyWithin(t *testing.T, limit time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(250 * time.Millisecond)
	}
}

// Try runs a command with a time limit, and returns its standard output. It also works in a cleanup.
func Try(stdin io.Reader, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*WaitLimit)
	defer cancel()
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stdin = stdin
	command.Stderr = &stderr
	command.WaitDelay = time.Second
	stdout, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s %q: %w\n%s%s", program, args, err, stdout, &stderr)
	}
	return string(stdout), err
}

// Run is Try for a command that must succeed.
func Run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := Try(nil, program, args...)
	Check(t, err)
	return output
}

// Fails is nil for a command that fails for the given reason. One that fails for another proves nothing.
func Fails(reason, program string, args ...string) error {
	_, err := Try(nil, program, args...)
	return Unless(err != nil && strings.Contains(err.Error(), reason),
		"%s %q should fail with %q, and gave: %v", program, args, reason, err)
}

// SSH runs a shell command on a guest.
func SSH(t *testing.T, node, script string) string {
	t.Helper()
	return Run(t, Repo+"/scripts/lab", "ssh", node, script)
}

// Records returns a node's NodeEpitaphs.
func Records(t *testing.T, node string) []api.NodeEpitaph {
	t.Helper()
	return list[api.NodeEpitaph](t, "nodeepitaphs", "record.nodeName="+node)
}

func list[T any](t *testing.T, resource, selector string) []T {
	t.Helper()
	raw, err := Client.CoreV1().RESTClient().Get().AbsPath("/apis/epitaph.dev/v1alpha1", resource).
		Param("fieldSelector", selector).SetHeader("Accept", "application/json").DoRaw(t.Context())
	Check(t, err)
	var found struct{ Items []T }
	Check(t, json.Unmarshal(raw, &found))
	return found.Items
}

// Apply creates the objects of a YAML text.
func Apply(t *testing.T, manifest string) {
	t.Helper()
	_, err := Try(strings.NewReader("# not JSON\n"+manifest), "kubectl", "create", "-f", "-")
	Check(t, err)
}

// AwaitOutcome waits until a node's only record is finished, and demands its outcome.
func AwaitOutcome(t *testing.T, node string, want api.Outcome) api.NodeEpitaph {
	t.Helper()
	var records []api.NodeEpitaph
	Eventually(t, func() error {
		records = Records(t, node)
		if len(records) == 0 || records[0].Record.Outcome == api.OutcomePending {
			return fmt.Errorf("%s has no finished record: %+v", node, records)
		}
		return nil
	})
	if len(records) != 1 || records[0].Record.Outcome != want {
		t.Fatalf("want one record with the outcome %s, got %+v", want, records)
	}
	return records[0]
}

// Node returns a Node, or nil.
func Node(t *testing.T, name string) *corev1.Node {
	t.Helper()
	node, err := Client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	Check(t, err)
	return node
}
