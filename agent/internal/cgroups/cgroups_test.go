package cgroups

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestContainer(t *testing.T) {
	const uid, static = "0b1f3c52-7d0e-4a55-9c1d-2f6e8a9b0c3d", "0123456789abcdef0123456789abcdef"
	id := strings.Repeat("ab", 32)
	underscored := strings.ReplaceAll(uid, "-", "_")
	for _, c := range []struct{ pod, container, wantUID string }{
		{"pod" + uid, id, uid},
		{"pod" + static, "crio-" + id, static},
		{"kubepods-burstable-pod" + underscored + ".slice", "cri-containerd-" + id + ".scope", uid},
		{"kubelet-kubepods-pod" + underscored + ".slice", "crio-" + id + ".scope", uid},
		{"pod" + uid, "crio-conmon-" + id + ".scope", ""},
		{"burstable", "pod" + uid, ""},
		{"", "", ""},
	} {
		gotUID, gotID, ok := Container(c.pod, c.container)
		if gotUID != c.wantUID || ok != (c.wantUID != "") || ok && gotID != id {
			t.Errorf("Container(%q, %q) = %q, %q, %v", c.pod, c.container, gotUID, gotID, ok)
		}
	}
}

func makeFiles(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestFind(t *testing.T) {
	const kind = "kubelet.slice/kubelet-kubepods.slice"
	for want, files := range map[string]map[string]string{
		"kubepods":        {"kubepods/burstable/x": "", "kubepods/besteffort/x": ""},
		"kubepods.slice":  {"kubepods/stale": "", "kubepods.slice/kubepods-burstable.slice/x": "", "kubepods.slice/kubepods-besteffort.slice/x": ""},
		kind:              {kind + "/kubelet-kubepods-burstable.slice/x": "", kind + "/kubelet-kubepods-besteffort.slice/x": ""},
		"memory/kubepods": {"memory/memory.usage_in_bytes": "", "memory/kubepods/burstable/x": "", "memory/kubepods/besteffort/x": ""},
	} {
		root := makeFiles(t, files)
		if tree, err := Find(root); err != nil || tree.Pods != filepath.Join(root, want) || tree.V1 != strings.HasPrefix(want, "memory") {
			t.Errorf("want %s, got %+v, %v", want, tree, err)
		}
	}
	if _, err := Find(t.TempDir()); err == nil {
		t.Error("found kubepods in an empty folder")
	}
}

func TestWorkingSet(t *testing.T) {
	root := makeFiles(t, map[string]string{
		"memory.stat":    "anon 500\nfile 300\ninactive_file 100\n",
		"v2/memory.stat": "anon 1\nfile 1\ninactive_file 100\n", "v2/memory.current": "1000\n",
		"v1/memory.stat": "inactive_file 1\ntotal_inactive_file 2000\n", "v1/memory.usage_in_bytes": "1500\n",
	})
	for dir, want := range map[string]int64{"": 700, "v2": 900, "v1": 0} {
		if got, err := (Tree{Root: root, V1: dir == "v1"}).WorkingSet(filepath.Join(root, dir)); got != want || err != nil {
			t.Errorf("%q: got %d, %v; want %d", dir, got, err, want)
		}
	}
}

func FuzzNames(f *testing.F) {
	const uid, id = "6ec0bd7f-11c0-43da-975e-2a8ad9ebae0b", "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	f.Add("pod"+uid, id)
	f.Add("kubepods-burstable-pod"+strings.ReplaceAll(uid, "-", "_")+".slice", "cri-containerd-"+id+".scope")
	f.Add("pod"+uid+"\n", "crio-conmon-"+id)
	f.Add("pod../..", "\x00")
	plain := regexp.MustCompile(`^[0-9a-f-]{1,64}$`)
	f.Fuzz(func(t *testing.T, pod, container string) {
		if uid, id, ok := Container(pod, container); ok && (!plain.MatchString(uid) || !plain.MatchString(id)) {
			t.Errorf("got %q and %q", uid, id)
		}
		if id, ok := ContainerOf("0::/kubepods/" + pod + "/" + container + "\n"); ok && !plain.MatchString(id) {
			t.Errorf("got %q", id)
		}
	})
}
