package host

import (
	"iter"
	"os"
	"path/filepath"
	"strconv"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Proc is a name in the node's /proc.
func (r Root) Proc(name string) string { return filepath.Join(string(r), "proc", name) }

// Processes yields the ID of each process on the node, and its folder in /proc.
func (r Root) Processes() iter.Seq2[uint32, string] {
	return func(yield func(uint32, string) bool) {
		entries, _ := os.ReadDir(r.Proc("")) // the agent has checked at its start that this exists
		for _, entry := range entries {
			pid, err := strconv.ParseUint(entry.Name(), 10, 32)
			if err != nil {
				continue
			}
			if !yield(uint32(pid), r.Proc(entry.Name())) {
				return
			}
		}
	}
}

// Mounts lists what a process sees mounted, given its folder in /proc.
func Mounts(process string) ([]*mountinfo.Info, error) {
	file, err := os.Open(process + "/mountinfo")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return mountinfo.GetMountsFromReader(file, nil)
}

// Device is a mount's device, as stat gives it.
func Device(mount *mountinfo.Info) uint64 {
	return unix.Mkdev(uint32(mount.Major), uint32(mount.Minor))
}
