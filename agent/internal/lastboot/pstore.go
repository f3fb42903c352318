package lastboot

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	pstore = "/sys/fs/pstore"
	// archive is where systemd-pstore moves the dumps at boot.
	archive = "/var/lib/systemd/pstore"
	// Only the newest maxDumps files are read, and of each maxDumpBytes.
	maxDumps, maxDumpBytes = 256, 1 << 20
)

// Folders returns the folders that may hold pstore's dumps. It mounts pstore in the agent's own container, since every
// mount shows the same files.
func Folders(root host.Root) []string {
	var fs unix.Statfs_t
	if err := unix.Statfs(pstore, &fs); err == nil && fs.Type != unix.PSTOREFS_MAGIC {
		_ = unix.Mount("pstore", pstore, "pstore", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "") // a kernel without it has no dumps
	}
	if moved, err := root.Path(archive); err == nil {
		return []string{pstore, moved}
	}
	return []string{pstore}
}

// dump is a log that a crash kernel saved, or one part of the log in pstore. Part 1 is the log's end.
type dump struct {
	path, hash string
	saved      time.Time
	part       int
	text       string
}

var heading = regexp.MustCompile(`^Panic#\d+ Part(\d+)\n`)

// newestFiles returns at most maxDumps regular files, the newest first.
func newestFiles(patterns []string) (files []dump) {
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern) // the patterns are valid
		for _, path := range paths {
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
				files = append(files, dump{path: path, saved: info.ModTime()})
			}
		}
	}
	slices.SortStableFunc(files, func(a, b dump) int { return b.saved.Compare(a.saved) })
	return files[:min(len(files), maxDumps)]
}

func findDumps(folders []string) (dumps []dump) {
	var patterns []string
	for _, folder := range folders {
		patterns = append(patterns, folder+"/dmesg-*", folder+"/*/dmesg-*", folder+"/*/*/dmesg-*")
	}
	for _, d := range newestFiles(patterns) {
		ok := d.read()
		if ok && !slices.ContainsFunc(dumps, func(other dump) bool { return other.hash == d.hash }) {
			dumps = append(dumps, d)
		}
	}
	return dumps
}

func (d *dump) read() bool {
	file, err := os.Open(d.path)
	if err != nil {
		return false
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxDumpBytes))
	m := heading.FindSubmatch(content)
	if err != nil || m == nil {
		return false
	}
	d.part, _ = strconv.Atoi(string(m[1]))
	d.hash = fmt.Sprintf("%.8x", sha256.Sum256(content))
	d.text = string(content[max(len(m[0]), len(content)-wire.MaxKernelLogBytes):])
	return true
}

// join puts the newest dump of each part in order, and returns the end of that log, escaped.
func join(dumps []dump) string {
	slices.SortStableFunc(dumps, func(a, b dump) int { return cmp.Compare(b.part, a.part) })
	var log string
	for _, d := range slices.CompactFunc(dumps, func(a, b dump) bool { return a.part == b.part }) {
		var part strings.Builder
		for line := range strings.Lines(d.text) {
			part.WriteString(text.Escape(strings.TrimSuffix(line, "\n")) + "\n")
		}
		log += part.String()
		if len(log) > wire.MaxKernelLogBytes {
			_, log, _ = strings.Cut(log[len(log)-wire.MaxKernelLogBytes:], "\n")
		}
	}
	return log
}
