package lastboot

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/wire"
)

// kdumpLogs are where crash kernels save the log: those of Debian and Ubuntu, of RHEL and Amazon Linux, of SUSE, and of Bottlerocket.
var kdumpLogs = []struct{ folder, pattern string }{
	{"/var/crash", "*/dmesg.[0-9]*"}, {"/var/crash", "*/vmcore-dmesg.txt"}, {"/var/crash", "*/dmesg.txt"}, {"/var/log/kdump", "dmesg.dump"},
}

// KdumpPatterns returns glob patterns for those logs, as paths in the agent's container.
func KdumpPatterns(root host.Root) (patterns []string) {
	for _, log := range kdumpLogs {
		if folder, err := root.Path(log.folder); err == nil {
			patterns = append(patterns, filepath.Join(folder, log.pattern))
		}
	}
	return patterns
}

// findKdumpLogs returns the newest first.
func findKdumpLogs(patterns []string) (logs []dump) {
	for _, d := range newestFiles(patterns) {
		ok := d.readKdumpLog()
		if ok {
			logs = append(logs, d)
		}
	}
	return logs
}

// readKdumpLog takes only what root has written in a folder of root's, because anyone may write to Ubuntu's /var/crash.
func (d *dump) readKdumpLog() bool {
	if !privateToAgent(filepath.Dir(d.path)) || !privateToAgent(d.path) {
		return false
	}
	file, err := os.Open(d.path)
	if err != nil {
		return false
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return false
	}
	start := max(size-wire.MaxKernelLogBytes, 0)
	content, err := io.ReadAll(io.NewSectionReader(file, start, size-start))
	d.hash = fmt.Sprintf("%.8x", sha256.Sum256(content))
	d.text = string(content)
	if start > 0 {
		_, d.text, _ = strings.Cut(d.text, "\n")
	}
	return err == nil && d.text != ""
}

// privateToAgent reports whether a path is no symlink, and only the agent's user, which is root, can write to it.
func privateToAgent(path string) bool {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return false
	}
	isSymlink := stat.Mode&unix.S_IFMT == unix.S_IFLNK
	othersCanWrite := stat.Mode&0o022 != 0
	return int(stat.Uid) == os.Geteuid() && !isSymlink && !othersCanWrite
}
