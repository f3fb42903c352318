package host

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// OpenBeneath opens a path that a pod could have altered. It starts from a folder of the node that none can, and follows no symlink.
func (r Root) OpenBeneath(folder, name string) (*os.File, error) {
	resolved, err := r.Path(folder)
	if err != nil {
		return nil, err
	}
	top, err := os.Open(resolved)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	return OpenFolder(top, name)
}

// OpenFolder opens a folder beneath another, and follows no symlink.
func OpenFolder(folder *os.File, name string) (*os.File, error) {
	return openBeneath(folder, name, unix.O_DIRECTORY)
}

// OpenRegular opens a file beneath a folder, and follows no symlink. It looks first, since opening a device or a pipe can act or wait.
func OpenRegular(folder *os.File, name string) (*os.File, error) {
	place, err := openBeneath(folder, name, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer place.Close()
	info, err := place.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is no regular file", name)
	}
	return os.Open(PathOf(place))
}

// PathOf names an open file, for a call that takes only a path.
func PathOf(file *os.File) string { return fmt.Sprint("/proc/self/fd/", file.Fd()) }

func openBeneath(folder *os.File, name string, flags uint64) (*os.File, error) {
	how := unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(int(folder.Fd()), name, &how)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}
