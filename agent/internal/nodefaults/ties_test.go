package nodefaults

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/bpf"
)

func TestTies(t *testing.T) {
	id := strings.Repeat("a", 64)
	root := t.TempDir()
	for name, content := range map[string]string{
		"proc/7/cgroup":                         "0::/kubepods/pod0b1f3c52-7d0e-4a55-9c1d-2f6e8a9b0c3d/" + id,
		"sys/devices/nvme1/nvme1n1/nvme1n1p1/x": "",
		"sys/devices/dm-0/slaves/nvme1n1p1":     "->../../nvme1/nvme1n1/nvme1n1p1",
		"sys/dev/block/253:0":                   "->../../devices/dm-0",
	} {
		name = filepath.Join(root, name)
		err := os.MkdirAll(filepath.Dir(name), 0o700)
		if target, isLink := strings.CutPrefix(content, "->"); isLink {
			err = os.Symlink(target, name)
		} else if err == nil {
			err = os.WriteFile(name, []byte(content), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	const (
		xid       = "4,1,1,-;NVRM: Xid (PCI:0000:3b:00): "
		conntrack = "4,1,1,-;nf_conntrack: nf_conntrack: table full, dropping packet"
		now       = time.Hour
	)
	for name, c := range map[string]struct {
		log      string
		ago      time.Duration
		lastDrop time.Duration
		want     string
	}{
		"its process":                  {log: xid + "48, pid=7, name=python", want: "xid-48 process"},
		"its main process, gone":       {log: xid + "48, pid=5, name=python", want: "xid-48 process"},
		"another's process":            {log: xid + "48, pid=8, name=python", want: "xid-48 "},
		"its own doing":                {log: xid + "31, pid=7, name=python", want: "xid-31 process"},
		"another's own doing":          {log: xid + "31, pid=8, name=python", want: " "},
		"a fault and its clean-up":     {log: xid + "48, pid=7, name=python\n" + xid + "45, pid=7, name=python", want: "xid-48 process"},
		"a clean-up names the process": {log: xid + "79, GPU has fallen off the bus.\n" + xid + "45, pid=7, name=python", want: "xid-79 process"},
		"or another's":                 {log: xid + "79, GPU has fallen off the bus.\n" + xid + "45, pid=8, name=python", want: "xid-79 "},
		"a clean-up alone":             {log: xid + "45, pid=7, name=python", want: " "},
		"one on another GPU":           {log: "4,1,1,-;NVRM: Xid (PCI:0000:5e:00): 79, x\n" + xid + "45, pid=7, name=python", want: "xid-79 "},
		"one after its own doing":      {log: xid + "31, pid=7, name=python\n" + xid + "45, pid=7, name=python", want: "xid-31 process"},
		"a disk, and then its packets": {log: "3,1,1,-;I/O error, dev nvme1n1, sector 8", ago: 9 * time.Second, lastDrop: now - time.Second, want: "failed volume"},
		"long before":                  {log: xid + "48, pid=7, name=python", ago: 2 * time.Minute, want: " "},
		"a line that a pod wrote":      {log: "12,1,1,-;NVRM: Xid (PCI:0000:3b:00): 48, pid=7, name=python", want: " "},
		"the disk under its volume":    {log: "3,1,1,-;I/O error, dev nvme1n1, sector 8\n3,1,1,-;I/O error, dev sda, sector 8", want: "failed volume"},
		"that disk's controller":       {log: "3,1,1,-;nvme nvme1: I/O 5 QID 2 timeout, aborting", want: "timeout volume"},
		"another disk":                 {log: "3,1,1,-;I/O error, dev nvme1n2, sector 8", want: "failed "},
		"its packets":                  {log: conntrack, lastDrop: now - time.Second, want: " packets"},
		"another's packets":            {log: conntrack, lastDrop: now - 10*time.Minute, want: "dropping "},
		"a corrected memory error":     {log: "4,1,1,-;EDAC MC0: 1 CE memory read error", want: " "},
	} {
		l := &Log{Root: host.Root(root)}
		for line := range strings.Lines(c.log) {
			l.add(strings.TrimSpace(line), now-c.ago)
		}
		found := l.Explain(Failure{
			Exit: bpf.Exit{Time: now, Process: bpf.Process{PID: 5}}, ContainerID: id, LastDrop: c.lastDrop,
			Volumes: func() []uint64 { return []uint64{unix.Mkdev(253, 0)} },
		})
		if got := found.GetKind() + " " + found.GetTie(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
