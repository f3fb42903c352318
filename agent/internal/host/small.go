package host

import (
	"io/fs"
	"sync"

	"golang.org/x/sys/unix"
)

// smallBytes is twice a cgroup's memory.stat.
const smallBytes = 4096

var smallBuffers = sync.Pool{New: func() any { return new([smallBytes]byte) }}

// ReadSmall passes use the first 4 KiB of a file of /proc or /sys, which it must not keep. The agent reads hundreds of these
// each minute, and os.ReadFile takes twice the system calls and leaves garbage.
func ReadSmall(file string, use func(content []byte) error) error {
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: file, Err: err}
	}
	defer unix.Close(fd)
	buffer := smallBuffers.Get().(*[smallBytes]byte)
	defer smallBuffers.Put(buffer)
	n, err := unix.Read(fd, buffer[:])
	if err == nil {
		err = use(buffer[:n])
	}
	if err != nil {
		return &fs.PathError{Op: "read", Path: file, Err: err}
	}
	return nil
}
