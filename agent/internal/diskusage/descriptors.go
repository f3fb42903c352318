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

// fsPath is a path from the root of its filesystem, so it is the same in every mount namespace.
type fsPath struct {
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

// locate turns the link of one of the process's descriptors into an fsPath.
func (p *process) locate(fd, link string) (fsPath, bool) {
	info, _ := os.ReadFile(p.dir + "/fdinfo/" + fd)
	_, rest, _ := strings.Cut(string(info), "mnt_id:")
	var id int
	if _, err := fmt.Sscan(rest, &id); err != nil {
		return fsPath{}, false
	}
	if p.mounts == nil {
		p.mounts, _ = host.Mounts(p.dir) // a process that has gone has none
	}
	for _, mount := range p.mounts {
		if rest, under := strings.CutPrefix(link, mount.Mountpoint); mount.ID == id && under {
			return fsPath{host.Device(mount), path.Join(mount.Root, rest)}, true
		}
	}
	return fsPath{}, false
}

func locateTargets(targets []target) map[fsPath]uint32 {
	folders := map[fsPath]uint32{}
	self := process{dir: "/proc/self"}
	for _, t := range targets {
		if t.overlay != 0 {
			folders[fsPath{t.overlay, "/"}] = t.folder
			continue
		}
		dir, err := walk.Open(t.path)
		if err != nil {
			continue
		}
		if at, ok := self.locate(strconv.Itoa(int(dir.Fd())), t.path); ok {
			folders[at] = t.folder
		}
		_ = dir.Close() // nothing was written
	}
	return folders
}

type searchResult struct {
	files       map[uint32][]heldFile // by folder
	descriptors int
}

// findDeleted reads every descriptor on the node. It calls stat only on files under a target, because a file on a
// network filesystem might never answer.
func findDeleted(ctx context.Context, root host.Root, limiter *rate.Limiter, targets []target) searchResult {
	folders := locateTargets(targets)
	found := map[uint32][]heldFile{}
	var descriptors int
	for pid, dir := range root.Processes() {
		p := process{dir: dir}
		for fd := range walk.Names(ctx, limiter, dir+"/fd") {
			descriptors++
			file := heldFile{descriptor: dir + "/fd/" + fd}
			file.link, _ = os.Readlink(file.descriptor)
			name, deleted := strings.CutSuffix(file.link, deletedSuffix)
			if !deleted {
				continue
			}
			at, located := p.locate(fd, name)
			if !located {
				continue
			}
			folder, relative := enclosingFolder(folders, at)
			if folder == 0 {
				continue
			}
			comm, _ := os.ReadFile(dir + "/comm")
			file.Holder = &Holder{pid, text.Clean(strings.TrimSuffix(string(comm), "\n"), 64)}
			file.Name = walk.Tail(relative)
			found[folder] = addHeld(found[folder], file)
		}
	}
	return searchResult{found, descriptors}
}

// enclosingFolder returns the ID of the nearest folder above a file, or zero, and the file's path within that.
func enclosingFolder(folders map[fsPath]uint32, file fsPath) (folder uint32, relative string) {
	for dir := file.path; dir != "/" && dir != "."; {
		dir = path.Dir(dir)
		if folder := folders[fsPath{file.device, dir}]; folder != 0 {
			return folder, strings.TrimPrefix(file.path[len(dir):], "/")
		}
	}
	return 0, ""
}

// addHeld keeps the maxHeld largest files, each once, with the largest first.
func addHeld(files []heldFile, file heldFile) []heldFile {
	stillHeld := file.refresh()
	if !stillHeld || slices.ContainsFunc(files, func(f heldFile) bool { return f.inode == file.inode }) {
		return files
	}
	i, _ := slices.BinarySearchFunc(files, file, func(a, b heldFile) int { return cmp.Compare(b.Bytes, a.Bytes) })
	files = slices.Insert(files, i, file)
	return files[:min(len(files), maxHeld)]
}

// refresh updates the file's size. It returns false if the descriptor no longer holds the same deleted file.
func (h *heldFile) refresh() bool {
	if link, _ := os.Readlink(h.descriptor); link != h.link {
		return false
	}
	var stat unix.Stat_t
	if err := unix.Stat(h.descriptor, &stat); err != nil {
		return false
	}
	if stat.Nlink > 0 || h.inode != 0 && h.inode != stat.Ino {
		return false
	}
	holder := h.Holder
	h.fileStat = newFileStat(&stat, h.Name)
	h.Holder = holder
	return true
}
