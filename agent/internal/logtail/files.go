package logtail

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"epitaph.dev/epitaph/agent/internal/host"
)

const (
	// linkFolder has the kubelet's link to each container's log, with the container's ID in its name. A pod's status
	// would name the container too late.
	linkFolder = "/var/log/containers"
	// window is how much of a log's end is read.
	window = 256 << 10
)

var errNoLog = errors.New("the kubelet has no link to this container's log")

// logFile is a container's log, and the folder that it is in.
type logFile struct {
	folder, file    *os.File
	container, name string
}

func (l logFile) close() {
	_ = l.file.Close()
	_ = l.folder.Close()
}

// open takes only the last three names of the link's target. They must be this pod's folder, and none may be a symlink:
// a pod with a hostPath on the logs could have put one there.
func (r *Reader) open(podUID, containerID string) (logFile, error) {
	target, err := r.linkTarget(containerID)
	if err != nil {
		return logFile{}, err
	}
	names := strings.Split(path.Clean(target), "/")
	if len(names) < 4 || !strings.HasSuffix(names[len(names)-3], "_"+podUID) {
		return logFile{}, fmt.Errorf("the link to a log leads to %q, which is not its pod's", target)
	}
	names = names[len(names)-3:]
	folder, err := r.Root.OpenBeneath(r.PodLogs, path.Join(names[:2]...))
	if err != nil {
		return logFile{}, err
	}
	file, err := host.OpenRegular(folder, names[2])
	if err != nil {
		return logFile{}, errors.Join(err, folder.Close())
	}
	return logFile{folder, file, names[1], names[2]}, nil
}

func (r *Reader) linkTarget(containerID string) (string, error) {
	folder, err := r.Root.Path(linkFolder)
	if err != nil {
		return "", err
	}
	links, err := os.ReadDir(folder)
	if err != nil {
		return "", err
	}
	for _, link := range links {
		if strings.HasSuffix(link.Name(), "-"+containerID+".log") {
			return os.Readlink(path.Join(folder, link.Name()))
		}
	}
	return "", errNoLog
}

func sizeOf(file *os.File) int64 {
	size, _ := file.Seek(0, io.SeekEnd) // it is a regular file
	return size
}

// end reads the last bytes of a file, and reports whether that was not all.
func end(file *os.File, bytes int64) (content string, cut bool, err error) {
	from := max(sizeOf(file)-bytes, 0)
	read, err := io.ReadAll(io.NewSectionReader(file, from, bytes))
	return string(read), from > 0, err
}

// read begins in the last rotated file where the present one is short. The kubelet compresses only older ones.
func (l logFile) read() ([]entry, error) {
	log, cut, err := end(l.file, window)
	if err != nil {
		return nil, err
	}
	if rotated := l.lastRotated(); rotated != nil {
		defer rotated.Close()
		if !cut {
			var before string
			before, cut, err = end(rotated, window-int64(len(log)))
			log = before + log
		}
	}
	entries := parse(log)
	if cut && len(entries) > 0 { // it may lack its beginning, and with that what marks a secret
		entries = entries[1:]
	}
	return entries, err
}

// lastRotated returns nil where there is none. Such a name ends in the time of the rotation.
func (l logFile) lastRotated() *os.File {
	names, _ := l.folder.Readdirnames(1000) // a folder that has gone has none
	names = slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, l.name+".") || strings.HasSuffix(name, ".gz") || strings.HasSuffix(name, ".tmp")
	})
	if len(names) == 0 {
		return nil
	}
	file, _ := host.OpenRegular(l.folder, slices.Max(names)) // the present file is enough
	return file
}
