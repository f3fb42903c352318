package logtail

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/lastwords"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	stamp  = "2026-03-03T10:00:00.123456789Z "
	folder = "/var/log/pods/ns_app_uid/main/"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type node string

func (n node) write(t *testing.T, name, content string) {
	check(t, os.MkdirAll(filepath.Dir(string(n)+name), 0o700))
	check(t, os.WriteFile(string(n)+name, []byte(content), 0o600))
}

func (n node) link(t *testing.T, target string) {
	check(t, os.MkdirAll(string(n)+linkFolder, 0o700))
	check(t, os.Symlink(target, string(n)+linkFolder+"/app_ns_main-id.log"))
}

// read reports an exit, lets meanwhile act, and returns what was sent.
func (n node) read(t *testing.T, meanwhile func()) (lines []string) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan []string, 1)
		send := func(tail *epitaphv1.LogTail) { sent <- tail.GetLines() }
		r := New(Reader{Root: host.Root(n), PodLogs: "/var/log/pods", Send: send, Missed: prometheus.NewCounter(prometheus.CounterOpts{Name: "n"})})
		r.Exited(t.Context(), "uid", "id")
		synctest.Wait()
		meanwhile()
		select {
		case lines = <-sent:
		case <-time.After(time.Minute):
		}
	})
	return lines
}

func TestPartialAndRotatedLines(t *testing.T) {
	n := node(t.TempDir())
	n.write(t, folder+"0.log.20260303-090000.gz", "older")
	n.write(t, folder+"0.log.20260303-100000", stamp+"stdout F one\n"+stamp+"stderr P tw\n")
	n.write(t, folder+"0.log", stamp+"stdout F between\n"+stamp+"stderr F o\nnoise\n"+stamp+"stdout F\n"+stamp+"stdout P no end")
	n.link(t, folder+"0.log")
	if got := n.read(t, func() {}); !slices.Equal(got, []string{"one", "between", "two", "no end"}) {
		t.Errorf("got %q", got)
	}
}

func TestALinkThatComesLateAndALogThatGoesAtOnce(t *testing.T) {
	n := node(t.TempDir())
	n.write(t, folder+"0.log", stamp+"stdout F one\n")
	if got := n.read(t, func() { n.link(t, folder+"0.log") }); len(got) != 1 {
		t.Errorf("late: got %q", got)
	}
	got := n.read(t, func() {
		n.write(t, folder+"0.log", stamp+"stdout F one\n"+stamp+"stdout F two\n")
		check(t, os.RemoveAll(string(n)+"/var/log"))
	})
	if len(got) != 2 {
		t.Errorf("gone: got %q", got)
	}
}

func TestNothingButThePodsOwnFileIsRead(t *testing.T) {
	const other = "/var/log/pods/ns_other_uid2/main/"
	for name, plant := range map[string]func(n node) error{
		"a symlink": func(n node) error { return os.Symlink("../../ns_other_uid2/main/0.log", string(n)+folder+"0.log") },
		"a pipe":    func(n node) error { return unix.Mkfifo(string(n)+folder+"0.log", 0o600) },
		"a symlinked folder": func(n node) error {
			_ = os.RemoveAll(string(n) + folder)
			return os.Symlink(string(n)+other, filepath.Clean(string(n)+folder))
		},
		"a symlinked rotation": func(n node) error {
			n.write(t, folder+"0.log", "")
			return os.Symlink(string(n)+other+"0.log", string(n)+folder+"0.log.1")
		},
		"another pod's log": func(n node) error { _ = os.RemoveAll(string(n) + linkFolder); n.link(t, other+"0.log"); return nil },
	} {
		n := node(t.TempDir())
		n.write(t, other+"0.log", stamp+"stdout F private\n")
		n.write(t, folder+"keep", "")
		n.link(t, folder+"0.log")
		check(t, plant(n))
		if got := n.read(t, func() {}); got != nil {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestAnOldTraceIsNotTheEnd(t *testing.T) {
	log := "2026-03-03T09:00:00Z stderr F panic: recovered\n" + strings.Repeat(stamp+"stdout F fine\n", 30)
	if got := lastLines(parse(log)); got[0] != "fine" {
		t.Errorf("got %q", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(stamp + "stdout P a\n" + stamp + "stderr F:x panic: \xff\n" + stamp + "stdout")
	f.Fuzz(func(t *testing.T, log string) {
		lines := lastLines(parse(log))
		if len(lines) > lastwords.MaxLines || len(strings.Join(lines, "\n")) > lastwords.MaxLogBytes {
			t.Errorf("got %q", lines)
		}
	})
}
