package secrets

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/lastwords"
	"epitaph.dev/epitaph/internal/sources"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// hour is a time in a node's day.
func hour(n int) time.Time { return time.Date(2026, 3, 3, n, 0, 0, 0, time.UTC) }

// node has one pod, whose container "main" mounts the secret volume "v".
type node struct {
	*testing.T
	*Keeper
	board          *sources.Board
	folder, volume string

	listing sync.Mutex
	listed  []kube.Pod
}

func newNode(t *testing.T, subPath bool) *node {
	root := t.TempDir()
	n := &node{T: t, board: &sources.Board{}, folder: root + "/kubelet/pods/uid"}
	n.volume = n.folder + "/volumes/kubernetes.io~secret/v"
	main := kube.Container{Name: "main", Secrets: kube.Secrets{Mounts: []kube.SecretMount{{Volume: "v", SubPath: subPath}}}}
	n.listed = []kube.Pod{{
		UID:           "uid",
		Containers:    []kube.Container{main, {Name: "other"}},
		SecretVolumes: []kube.SecretVolume{{Name: "v", Except: []string{"public"}}},
	}}
	n.Keeper = NewKeeper(host.Root(root), "/kubelet", n, n.board.Add("secrets"))
	return n
}

func (n *node) List() []kube.Pod {
	n.listing.Lock()
	defer n.listing.Unlock()
	return n.listed
}

func (*node) Changed() <-chan struct{} { return nil }

func (n *node) write(name, content string) {
	check(n.T, os.MkdirAll(filepath.Dir(name), 0o700))
	check(n.T, os.WriteFile(name, []byte(content), 0o600))
}

// publish writes a version as the kubelet does.
func (n *node) publish(at int, files map[string]string) {
	folder := fmt.Sprint("..", at)
	for name, content := range files {
		n.write(filepath.Join(n.volume, folder, name), content)
	}
	old, _ := os.Readlink(n.volume + "/..data")
	check(n.T, os.Symlink(folder, n.volume+"/..data_tmp"))
	check(n.T, unix.Lutimes(n.volume+"/..data_tmp", slices.Repeat([]unix.Timeval{{Sec: hour(at).Unix()}}, 2)))
	check(n.T, os.Rename(n.volume+"/..data_tmp", n.volume+"/..data"))
	if old != "" {
		check(n.T, os.RemoveAll(filepath.Join(n.volume, old)))
	}
}

func (n *node) await(condition func() bool) {
	check(n.T, wait.PollUntilContextTimeout(n.Context(), time.Millisecond, time.Minute, true,
		func(context.Context) (bool, error) { return condition(), nil }))
}

func (n *node) startAgent() {
	go func() { _ = n.Keeper.Run(n.Context()) }()
	n.await(func() bool { return n.board.Started("secrets") == nil })
}

// rotate returns once the Keeper has seen the new version by itself.
func (n *node) rotate(at int, value string) {
	n.publish(at, map[string]string{"key": value})
	n.await(func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.pods["uid"].history("v").last.written.Equal(hour(at))
	})
}

const withheld = "withheld"

// demand ends a container that started at some hour, and checks what becomes of a line.
func (n *node) demand(container string, started int, line, want string) {
	n.Helper()
	n.Exited("uid")
	got := withheld
	values, err := n.Values(Run{PodUID: "uid", Container: container, Started: hour(started)})
	if err == nil {
		got = values.Message(line)[0]
	}
	if got != want {
		n.Errorf("got %q (%v), want %q", got, err, want)
	}
}

func TestAVolumesFilesAreMaskedAlsoOnceItIsUnmounted(t *testing.T) {
	n := newNode(t, false)
	bundle := strings.Repeat("-----BEGIN CERTIFICATE-----\n"+strings.Repeat("QUJD\n", 1000)+"-----END CERTIFICATE-----\n", 50)
	n.publish(1, map[string]string{"key": "first\n", "deep/er/key": "second", "public": "third", "ca.crt": bundle})
	n.demand("main", 2, "first second third", "*** *** third")
	n.demand("other", 2, "first", "first")
	check(t, os.RemoveAll(n.folder))
	n.demand("main", 2, "first second third", "*** *** third")
}

func TestEachValueOfARotationIsMasked(t *testing.T) {
	n := newNode(t, false)
	n.publish(1, map[string]string{"key": "first"})
	n.startAgent()
	n.rotate(3, "second")
	n.rotate(4, "third")
	n.demand("main", 2, "first second third fourth", "*** *** *** fourth")
}

func TestARotationThatWasNotSeenWithholdsTheWords(t *testing.T) {
	n := newNode(t, false)
	n.publish(3, map[string]string{"key": "second"})
	n.demand("main", 2, "first", withheld) // it was before the agent
	n.demand("main", 4, "first second", "first ***")
	n.publish(5, map[string]string{"key": "third"})
	n.publish(6, map[string]string{"key": "fourth"})
	n.demand("main", 4, "third", withheld) // nothing watched
}

func TestAHistoryIsBounded(t *testing.T) {
	n := newNode(t, false)
	padded := func(value string, bytes int) string { return value + "\n" + strings.Repeat(".", bytes) }
	n.publish(1, map[string]string{"key": padded("first", maxHistoryBytes)})
	n.startAgent()
	n.demand("main", 2, "first", "***") // too large to keep, but still there
	n.rotate(3, padded("second", maxHistoryBytes/2))
	n.demand("main", 2, "first", withheld)
	n.rotate(5, padded("third", maxHistoryBytes/2))
	n.demand("main", 4, "second", withheld)
	n.demand("main", 6, "third", "***")
	n.rotate(7, padded("fourth", lastwords.MaxValueBytes))
	n.demand("main", 8, "fourth", withheld)
}

func TestASubPathKeepsItsValueThroughARotationThatWasNotSeen(t *testing.T) {
	n := newNode(t, true)
	n.publish(3, map[string]string{"key": "second"})
	n.demand("main", 2, "first", withheld)
	n.write(n.folder+"/volume-subpaths/v/main/0", "first")
	n.demand("main", 2, "first", "***")
	n.write(n.folder+"/volume-subpaths/v/main/0", "") // unmounted
	n.demand("main", 2, "first", withheld)
}

func TestNothingButThePodsOwnFilesIsRead(t *testing.T) {
	for name, plant := range map[string]func(n *node, other string) error{
		"a symlink": func(n *node, other string) error { return os.Symlink(other+"/key", n.volume+"/..1/more") },
		"a pipe":    func(n *node, _ string) error { return unix.Mkfifo(n.volume+"/..1/more", 0o600) },
		"a version elsewhere": func(n *node, _ string) error {
			_ = os.Remove(n.volume + "/..data")
			return os.Symlink("../../../../other", n.volume+"/..data")
		},
		"a symlinked volume": func(n *node, other string) error {
			check(t, os.Rename(n.volume, other+"/v"))
			return os.Symlink(other+"/v", n.volume)
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, false)
			other := filepath.Dir(n.folder) + "/other"
			n.write(other+"/key", "private")
			n.publish(1, map[string]string{"key": "first"})
			check(t, plant(n, other))
			n.demand("main", 1_000_000, "private", withheld)
		})
	}
	n := newNode(t, false)
	n.publish(1, map[string]string{"key": "first"})
	for _, uid := range []string{"", ".", "..", "uid/volumes", "../pods/uid"} {
		if _, err := n.OpenPod(uid); err == nil {
			t.Errorf("opened the folder of %q", uid)
		}
	}
}

func TestADeletedPodIsKnownForAsLongAsItsFolderIsThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, false)
		n.publish(1, map[string]string{"key": "first"})
		scan := func() {
			_, err := n.scan()
			check(t, err)
		}
		scan()
		n.listed = nil
		scan()
		time.Sleep(2 * linger)
		scan()
		n.demand("main", 2, "first", "***")
		check(t, os.RemoveAll(n.folder))
		scan()
		n.demand("main", 2, "first", withheld)
	})
}

func TestWhatEnvFromMayHaveSet(t *testing.T) {
	environment := []string{
		"PATH=/usr/bin", "HOSTNAME=web", "PYTHON_VERSION=3.13.1", "DB_SERVICE_HOST=10.0.0.1", "DB_PORT=tcp://[fd00::1]:5432",
		"DB_PORT_5432_TCP_PROTO=tcp", "DB_SERVICE_PORT_SQL=5432", "MODE=plain", "TOKEN=a=b", "HOOK_PATH=/x", "SUPPORT_PORT=text", "APP_HOME=/named",
	}
	secrets := kube.Secrets{Prefixes: []string{""}, Plain: []string{"MODE"}, Variables: []string{"APP_HOME"}}
	if got := inEnvironment(secrets, environment); !slices.Equal(got, []string{"a=b", "/x", "text", "/named"}) {
		t.Errorf("got %q", got)
	}
}
