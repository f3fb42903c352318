package logtail

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/headline"
)

const (
	// linkFolder has the kubelet's link to each container's log, with the container's ID in its name. A pod's status
	// would name the container too late.
	linkFolder = "/var/log/containers"
	// window is how much of a log is read at a time. Each overlaps the one before, so that no trace is cut in both.
	window, overlap = 256 << 10, 32 << 10
)

var errNoLog = errors.New("the kubelet has no link to this container's log")

// logFile is a container's log, and the folder that it is in.
type logFile struct {
	folder *os.File
	// files has the present one, and then the last rotated one if that has been opened.
	files           []*os.File
	container, name string
}

func (l *logFile) close() {
	for _, file := range l.files {
		_ = file.Close()
	}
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
	return logFile{folder, []*os.File{file}, names[1], names[2]}, nil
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
		if isLinkOf(link.Name(), containerID) {
			return os.Readlink(path.Join(folder, link.Name()))
		}
	}
	return "", errNoLog
}

// isLinkOf takes a name of the form POD_NAMESPACE_CONTAINER-ID.log. The kubelet cuts one that is too long for a file, and with
// that the ID.
func isLinkOf(name, containerID string) bool {
	const maxNameBytes, leastID = 255, 6
	id := strings.TrimSuffix(name[strings.LastIndexByte(name, '-')+1:], ".log")
	return id == containerID || len(name) == maxNameBytes && len(id) >= leastID && strings.HasPrefix(containerID, id)
}

// LastWrite is when a container last wrote to its log, if it has.
func (r *Reader) LastWrite(podUID, containerID string) (time.Time, bool) {
	log, err := r.open(podUID, containerID)
	if err != nil {
		return time.Time{}, false
	}
	defer log.close()
	info, err := log.files[0].Stat()
	if err != nil {
		return time.Time{}, false
	}
	return info.ModTime(), info.Size() > 0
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

// read returns the lines in a window that ends some bytes before the log does, and reports whether there is more before it. It
// goes on into the last rotated file. The kubelet compresses only older ones.
func (l *logFile) read(skipped int64) (lines []headline.Line, more bool, err error) {
	var log string
	left := int64(window)
	for _, file := range l.files {
		size := sizeOf(file)
		to := max(size-skipped, 0)
		from := max(to-left, 0)
		part, err := io.ReadAll(io.NewSectionReader(file, from, to-from))
		if err != nil {
			return nil, false, err
		}
		log = string(part) + log
		left -= to - from
		skipped = max(skipped-size, 0)
		more = more || from > 0
	}
	if more { // its first line may lack its beginning, and with that what marks a secret
		lines = parse(log)
		return lines[min(len(lines), 1):], true, nil
	}
	return parse(log), false, nil
}

// addRotated opens the last rotated file, if there is one. Such a name ends in the time of the rotation.
func (l *logFile) addRotated() {
	names, _ := l.folder.Readdirnames(1000) // a folder that has gone has none
	names = slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, l.name+".") || strings.HasSuffix(name, ".gz") || strings.HasSuffix(name, ".tmp")
	})
	if len(names) == 0 {
		return
	}
	if file, err := host.OpenRegular(l.folder, slices.Max(names)); err == nil { // the present file is enough
		l.files = append(l.files, file)
	}
}
