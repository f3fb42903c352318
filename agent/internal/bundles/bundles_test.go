package bundles

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/sources"
)

const (
	containerd = "/run/containerd/io.containerd.runtime.v2.task/k8s.io/"
	config     = `{"process": {"env": ["A=a"]}}`
)

var id = strings.Repeat("0f", 32)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, name, content string) {
	check(t, os.MkdirAll(filepath.Dir(name), 0o700))
	check(t, os.WriteFile(name, []byte(content), 0o600))
}

func holder(root string) *Holder {
	return NewHolder(host.Root(root), (&sources.Board{}).Add("bundles"))
}

func demandConfig(t *testing.T, h *Holder) {
	t.Helper()
	if got, err := h.Config(id); err != nil || !slices.Equal(got.Process.Env, []string{"A=a"}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestEachRuntimesBundlesAreFound(t *testing.T) {
	const k3s, moved = "/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/", "/var/run/crio/overlay-containers/"
	sandbox := strings.Repeat("1e", 32)
	for file, mountPoint := range map[string]string{
		containerd + id + "/config.json": "/",
		k3s + id + "/config.json":        k3s + sandbox + "/rootfs",
		"/run/containers/storage/overlay-containers/" + id + "/userdata/config.json": "/",
		moved + id + "/userdata/config.json":                                         moved + sandbox + "/userdata/shm",
	} {
		root := t.TempDir()
		write(t, root+"/proc/1/mountinfo", "30 1 0:40 / "+mountPoint+" rw - tmpfs shm rw\n")
		write(t, root+file, config)
		demandConfig(t, holder(root))
	}
}

func TestAConfigIsCaughtAsItAppears(t *testing.T) {
	root := t.TempDir()
	check(t, os.MkdirAll(root+containerd, 0o700))
	board := &sources.Board{}
	h := NewHolder(host.Root(root), board.Add("bundles"))
	go func() { _ = h.Run(t.Context()) }()
	await := func(condition func() bool) {
		check(t, wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true,
			func(context.Context) (bool, error) { return condition(), nil }))
	}
	await(func() bool { return board.Started("bundles") == nil })
	write(t, root+containerd+id+"/config.json", config)
	await(func() bool { return h.file(id) != nil })
	check(t, os.RemoveAll(root+containerd+id))
	demandConfig(t, h)
}

func TestAConfigIsLetGoAfterItsBundle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := t.TempDir()
		write(t, root+containerd+id+"/config.json", config)
		h := holder(root)
		h.scan()
		time.Sleep(time.Hour)
		check(t, os.RemoveAll(root+containerd+id))
		if !h.scan().lingering {
			t.Error("nothing would come back to close it")
		}
		demandConfig(t, h)
		time.Sleep(linger)
		if h.scan().lingering || len(h.held) > 0 {
			t.Error("it is still held")
		}
	})
}

func TestABadConfigIsAnErrorThatQuotesNothing(t *testing.T) {
	for _, content := range []string{"", `{"process": {"env": 4711}}`, `{"process": {"env": ["` + strings.Repeat("4711", maxConfigBytes/4) + `"]}}`} {
		root := t.TempDir()
		write(t, root+containerd+id+"/config.json", content)
		if got, err := holder(root).Config(id); err == nil || strings.Contains(err.Error(), "4711") || got.Process.Env != nil {
			t.Errorf("got %.20v, %v", got, err)
		}
	}
}
