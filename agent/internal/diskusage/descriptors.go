package diskusage

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/text"
)

// deletedSuffix ends the link in /proc of a file that has lost the name it was opened by.
const deletedSuffix = " (deleted)"

// origin is a path from the top of its filesystem, so it is the same in every mount namespace.
type origin struct {
	device uint64
	path   string
}

// target is a folder to search. Processes reach a writable layer through its overlay.
type target struct {
	folder  uint32
	path    string
	overlay uint64
}

// process is a folder in /proc.
type process struct {
	dir    string
	mounts []*mountinfo.Info // read on first use
}

func (p *process) locate(fd, link string) (origin, bool) {
	info, _ := os.ReadFile(p.dir + "/fdinfo/" + fd)
	_, rest, _ := strings.Cut(string(info), "mnt_id:")
	var id int
	if _, err := fmt.Sscan(rest, &id); err != nil {
		return origin{}, false
	}
	if p.mounts == nil {
		p.mounts, _ = host.Mounts(p.dir) // a process that has gone has none
	}
	for _, mount := range p.mounts {
		if rest, under := strings.CutPrefix(link, mount.Mountpoint); mount.ID == id && under {
			return origin{host.Device(mount), path.Join(mount.Root, rest)}, true
		}
	}
	return origin{}, false
}

func locateTargets(targets []target) map[origin]uint32 {
	folders := map[origin]uint32{}
	self := process{dir: "/proc/self"}
	for _, t := range targets {
		if t.overlay != 0 {
			folders[origin{t.overlay, "/"}] = t.folder
		} else if top, err := walk.Open(t.path); err == nil {
			if at, ok := self.locate(strconv.Itoa(int(top.Fd())), t.path); ok {
				folders[at] = t.folder
			}
			_ = top.Close() // nothing was written
		}
	}
	return folders
}

type searchResult struct {
	files       map[uint32][]heldFile // by folder
	descriptors int
}

// findDeleted reads every descriptor on the node. It calls stat only on files under a target, because a file on a
// network filesystem might never answer.
func findDeleted(ctx context.Context, root host.Root, pace *rate.Limiter, targets []target) searchResult {
	folders := locateTargets(targets)
	found := map[uint32][]heldFile{}
	var descriptors int
	for pid, dir := range root.Processes() {
		p := process{dir: dir}
		for fd := range walk.Names(ctx, pace, dir+"/fd") {
			descriptors++
			file := heldFile{descriptor: dir + "/fd/" + fd}
			file.link, _ = os.Readlink(file.descriptor)
			name, deleted := strings.CutSuffix(file.link, deletedSuffix)
			if !deleted {
				continue
			}
			at, ok := p.locate(fd, name)
			for top := at.path; ok && top != "/" && top != "."; {
				top = path.Dir(top)
				if folder := folders[origin{at.device, top}]; folder != 0 {
					comm, _ := os.ReadFile(dir + "/comm")
					file.Holder = &Holder{pid, text.Clean(strings.TrimSuffix(string(comm), "\n"), 64)}
					file.Name = walk.Tail(strings.TrimPrefix(at.path[len(top):], "/"))
					found[folder] = addHeld(found[folder], file)
					ok = false
				}
			}
		}
	}
	return searchResult{found, descriptors}
}

func addHeld(files []heldFile, file heldFile) []heldFile {
	if !file.look() || slices.ContainsFunc(files, func(f heldFile) bool { return f.inode == file.inode }) {
		return files
	}
	i, _ := slices.BinarySearchFunc(files, file, func(a, b heldFile) int { return cmp.Compare(b.Bytes, a.Bytes) })
	files = slices.Insert(files, i, file)
	return files[:min(len(files), maxHeld)]
}

// look reports whether the descriptor still holds the same deleted file, and takes its size.
func (h *heldFile) look() bool {
	var stat unix.Stat_t
	if link, _ := os.Readlink(h.descriptor); link != h.link || unix.Stat(h.descriptor, &stat) != nil {
		return false
	}
	if stat.Nlink > 0 || h.inode != 0 && h.inode != stat.Ino {
		return false
	}
	holder := h.Holder
	h.sighting = sight(&stat, h.Name)
	h.Holder = holder
	return true
}
