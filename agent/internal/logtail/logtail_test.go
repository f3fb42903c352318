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
	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/agent/internal/bundles"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/agent/internal/secrets"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/headline"
	"epitaph.dev/epitaph/internal/lastwords"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/spool"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	stamp       = "2026-03-03T10:00:00.123456789Z "
	folder      = "/var/log/pods/ns_app_uid/main/"
	messagePath = "/var/lib/kubelet/pods/uid/containers/main/0a1b2c3d"
)

var id = strings.Repeat("0f", 32)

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
	check(t, os.Symlink(target, string(n)+linkFolder+"/app_ns_main-"+id+".log"))
}

// read reports an exit, lets meanwhile act, and returns what was sent.
func (n node) read(t *testing.T, meanwhile func()) []string {
	return n.exit(t, podWith(kube.Secrets{}), meanwhile).GetLines()
}

type pods []kube.Pod

func (p pods) List() []kube.Pod       { return p }
func (pods) Changed() <-chan struct{} { return nil }

func podWith(secrets kube.Secrets) pods {
	return pods{{UID: "uid", Containers: []kube.Container{{Name: "main", Secrets: secrets}}}}
}

// exit is read for any list of pods.
func (n node) exit(t *testing.T, list pods, meanwhile func()) (tail *epitaphv1.LogTail) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan *epitaphv1.LogTail, 1)
		board := &sources.Board{}
		r := New(Reader{
			Root:    host.Root(n),
			PodLogs: "/var/log/pods",
			Bundles: bundles.NewHolder(host.Root(n), board.Add("bundles")),
			Secrets: secrets.NewKeeper(host.Root(n), "/var/lib/kubelet", list, board.Add("secrets")),
			Send:    func(tail *epitaphv1.LogTail) { sent <- tail },
			Missed:  prometheus.NewCounter(prometheus.CounterOpts{Name: "n"}),
		})
		r.Exited(t.Context(), Exit{PodUID: "uid", ContainerID: id, Ended: time.Date(2026, 3, 3, 10, 0, 2, 123456789, time.UTC)})
		synctest.Wait()
		meanwhile()
		select {
		case tail = <-sent:
		case <-time.After(time.Minute):
		}
	})
	return tail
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

// bundle gives the container a password, and a file for its termination message.
func (n node) bundle(t *testing.T) {
	n.write(t, "/run/containerd/io.containerd.runtime.v2.task/k8s.io/"+id+"/config.json", `{"process": {"env": ["A=opensesame", "B=readable"]},
		"mounts": [{"source": "/var/lib/kubelet/pods/uid/etc-hosts"}, {"source": "`+messagePath+`"}]}`)
}

var password = kube.Secrets{Variables: []string{"A"}}

func TestTheLogAndTheMessageAreMaskedByValue(t *testing.T) {
	n := node(t.TempDir())
	n.bundle(t)
	n.write(t, messagePath, "gave opensesame\n")
	n.write(t, messagePath+"0", "of another run")
	want := &epitaphv1.LogTail{PodUid: "uid", ContainerId: id, Message: []string{"gave ***"}}
	if got := n.exit(t, podWith(password), func() {}); !proto.Equal(got, want) {
		t.Errorf("without a log: got %v", got)
	}
	n.write(t, folder+"0.log", stamp+"stdout P readable open\n"+stamp+"stdout F sesame\n")
	n.link(t, folder+"0.log")
	want.Lines = []string{"readable ***"}
	want.MillisecondsBefore = []int64{2000}
	if got := n.exit(t, podWith(password), func() {}); !proto.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestWordsAreWithheldWhereTheValuesAreNotKnown(t *testing.T) {
	n := node(t.TempDir())
	n.write(t, folder+"0.log", stamp+"stdout F opensesame\n")
	n.link(t, folder+"0.log")
	otherContainer := pods{{UID: "uid", Containers: []kube.Container{{Name: "other"}}}}
	for name, list := range map[string]pods{"no bundle": podWith(password), "no pod": nil, "no such container": otherContainer} {
		if got := n.exit(t, list, func() {}); !slices.Equal(got.GetLines(), []string{lastwords.Withheld}) || got.GetMessage() != nil {
			t.Errorf("%s: got %v", name, got)
		}
	}
	optedOut := podWith(password)
	optedOut[0].NoLastWords = true
	if got := n.exit(t, optedOut, func() {}); got != nil {
		t.Errorf("after an opt-out: got %v", got)
	}
}

func TestAMessageBehindASymlinkIsNotRead(t *testing.T) {
	n := node(t.TempDir())
	n.bundle(t)
	n.write(t, filepath.Dir(messagePath)+"/other", "private")
	check(t, os.Symlink("other", string(n)+messagePath))
	if got := n.exit(t, podWith(password), func() {}); got.GetMessage() != nil || got.GetError() != nil {
		t.Errorf("got %v", got)
	}
}

func TestTheLongestWordsFitTheSpool(t *testing.T) {
	n := node(t.TempDir())
	n.bundle(t)
	n.link(t, folder+"0.log")
	events := spool.Open(t.TempDir()+"/spool", (&sources.Board{}).Add("spool"))
	for width := 20; width < 400; width += 9 {
		line := strings.Repeat(".", width) + "\n"
		n.write(t, messagePath, strings.Repeat(line, 30))
		n.write(t, folder+"0.log", stamp+"stdout F panic: "+line+stamp+"stdout F \ta.go:1"+line+strings.Repeat(stamp+"stdout F "+line, 30))
		tail := n.exit(t, podWith(password), func() {})
		tail.PodUid = "6ec0bd7f-11c0-43da-975e-2a8ad9ebae0b"
		events.AppendLogTail(tail)
		if _, lost := events.Counts(); lost > 0 || tail.GetLines() == nil || tail.GetMessage() == nil {
			t.Fatalf("lines of %d bytes: got %v", width, tail)
		}
	}
}

func TestTheErrorInALog(t *testing.T) {
	goroutine := stamp + "stderr F goroutine 7 [select]:\n" + stamp + "stderr F main.idle()\n" + stamp + "stderr F \t/app/idle.go:3 +0x1\n"
	dump := func(bytes int) string { return strings.Repeat(goroutine, bytes/len(goroutine)) }
	const fatal = stamp + "stderr F fatal error: opensesame\n"
	const found = "fatal error: *** [/app/idle.go:3 +0x1]"
	for name, c := range map[string]struct{ rotated, log, class, headline string }{
		"above many goroutines": {"", fatal + dump(1<<20), api.ClassUnhandledException, found},
		"in the rotated file":   {dump(1000) + fatal + dump(300<<10), dump(300 << 10), api.ClassUnhandledException, found},
		"beyond the bound":      {"", fatal + dump(maxWindows*window), "", ""},
		"long before":           {"", "2026-03-03T09:00:00Z stderr F panic: recovered\n" + dump(1000), "", ""},
		"no output":             {"", "", api.ClassNoOutput, ""},
	} {
		n := node(t.TempDir())
		n.bundle(t)
		n.write(t, folder+"0.log.20260303-100000", c.rotated)
		n.write(t, folder+"0.log", c.log)
		n.link(t, folder+"0.log")
		got := n.exit(t, podWith(password), func() {})
		if got.GetError().GetClass() != c.class || got.GetHeadline() != c.headline || (c.headline != "") != slices.Contains(got.GetLines(), "fatal error: ***") {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestALogThatCannotBeReadIsNotCalledEmpty(t *testing.T) {
	if got := node(t.TempDir()).exit(t, podWith(kube.Secrets{}), func() {}); got == nil || got.GetError() != nil {
		t.Errorf("got %v", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(stamp + "stdout P a\n" + stamp + "stderr F:x panic: \xff\n" + stamp + "stdout")
	f.Fuzz(func(t *testing.T, log string) {
		lines := parse(log)
		tail := &epitaphv1.LogTail{}
		addWords(tail, output{lines: lines, found: headline.Find(lines)}, log, lastwords.Values{}, time.Time{})
		if len(tail.GetLines()) > lastwords.MaxLines || proto.Size(tail) > lastwords.MaxLogBytes+100 {
			t.Errorf("got %v", tail)
		}
	})
}

func TestALinkThatTheKubeletHasCut(t *testing.T) {
	for podBytes, want := range map[int]int{170: 1, 200: 1, 236: 1, 237: 0} {
		n := node(t.TempDir())
		n.write(t, folder+"0.log", stamp+"stdout F one\n")
		check(t, os.MkdirAll(string(n)+linkFolder, 0o700))
		for _, own := range []string{strings.Repeat("0", 64), id} {
			name := strings.Repeat("p", podBytes) + "_ns_main-" + own
			target := map[bool]string{true: folder + "0.log", false: folder + "1.log"}[own == id]
			check(t, os.Symlink(target, string(n)+linkFolder+"/"+name[:min(len(name), 251)]+".log"))
		}
		if got := n.read(t, func() {}); len(got) != want {
			t.Errorf("a name of %d bytes: got %q", podBytes, got)
		}
	}
}
