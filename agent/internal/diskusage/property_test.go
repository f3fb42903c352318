//go:build guest

package diskusage

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/guest"
)

// The ledger starts after some operations, and must follow the rest without another walk.
func TestRandomOperationsKeepTheLedgerEqualToStat(t *testing.T) {
	onEachFilesystem(t, func(t *testing.T, dir string) {
		t.Run("emptyDir", func(t *testing.T) {
			t.Parallel()
			m := newFileMutator(t, dir, 1)
			m.do(60)
			m.against(Folder{Path: dir})
		})
		t.Run("layer", func(t *testing.T) {
			t.Parallel()
			top := filepath.Dir(dir) + "/overlay"
			guest.Sh(t, "mkdir -p %[1]s/lower %[1]s/upper %[1]s/work %[1]s/merged", top)
			image := newFileMutator(t, top+"/lower", 2)
			image.do(150)
			image.closeAll()
			guest.Sh(t, "cd %s; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged", top)
			t.Cleanup(func() { guest.Sh(t, "umount %s/merged", top) })
			var merged unix.Stat_t
			must(t, unix.Stat(top+"/merged", &merged))
			newFileMutator(t, top+"/merged", 3).against(Folder{Path: top + "/upper", Staging: top + "/work/work", Overlay: merged.Dev})
		})
	})
}

// fileMutator does random things to the files in a folder.
type fileMutator struct {
	*rand.Rand
	t            *testing.T
	top          string
	open         []*os.File
	log          []string
	done         map[string]int
	excusedSkips int
}

func newFileMutator(t *testing.T, top string, seed uint64) *fileMutator {
	m := &fileMutator{Rand: rand.New(rand.NewPCG(seed, guest.Seed(t))), t: t, top: top, done: map[string]int{}}
	t.Cleanup(func() {
		m.closeAll()
		if t.Failed() {
			t.Logf("the last operations:\n%s", strings.Join(m.log[max(len(m.log)-30, 0):], "\n"))
		}
	})
	return m
}

func (m *fileMutator) closeAll() {
	for _, file := range m.open {
		must(m.t, file.Close())
	}
	m.open = nil
}

func (m *fileMutator) against(folder Folder) {
	f := start(m.t, true, folder)
	for range 50 {
		f = m.awaitEqual(f, folder)
		m.do(1 + m.IntN(24))
	}
	f = m.awaitEqual(f, folder)
	m.t.Logf("note: the kernel skipped %d runs of probes", skippedProbeRuns(m.t))
	if f.fellBack.Load() || f.Report().Audits.Count > 0 {
		m.t.Error("a walk helped")
	}
	for _, op := range m.operations() {
		if m.done[op.name] == 0 {
			m.t.Errorf("%s never succeeded", op.name)
		}
	}
}

// awaitEqual goes on with a new ledger where the kernel has skipped a probe, which only an audit can make up for. A
// preemptible kernel skips those on a CPU while a task that was preempted there is in the middle of reading an eBPF map.
func (m *fileMutator) awaitEqual(f *fixture, folder Folder) *fixture {
	wants := []func(Usage) error{equalsStat(MethodEBPF), deletedOpen(m.open...)}
	_, err := f.awaitWithin(time.Minute, wants...)
	if skipped := skippedProbeRuns(m.t); err != nil && skipped > m.excusedSkips {
		m.t.Logf("note: starting again after %d skipped runs of probes", skipped)
		m.excusedSkips = skipped
		f = start(m.t, true, folder)
	}
	f.await(m.t, wants...)
	return f
}

// skippedProbeRuns adds up the kernel's counts for this process's programs. Older kernels count none for kprobes.
func skippedProbeRuns(t *testing.T) (sum int) {
	files, err := filepath.Glob("/proc/self/fdinfo/*")
	must(t, err)
	for _, file := range files {
		info, _ := os.ReadFile(file) // it may have been closed since
		if _, count, found := strings.Cut(string(info), "recursion_misses:"); found {
			misses, err := strconv.Atoi(strings.Fields(count)[0])
			must(t, err)
			sum += misses
		}
	}
	return sum
}

// do overlooks the errors of operations that make no sense for their random target.
func (m *fileMutator) do(count int) {
	for range count {
		ops := m.operations()
		op := ops[m.IntN(len(ops))]
		path := m.path()
		err := op.run(path)
		m.log = append(m.log, fmt.Sprint(op.name, " ", path, ": ", err))
		if err == nil {
			m.done[op.name]++
		} else if !slices.ContainsFunc([]error{unix.ENOENT, unix.EEXIST, unix.EISDIR, unix.ENOTDIR, unix.ENOTEMPTY, unix.EINVAL, unix.EPERM, unix.EXDEV, unix.ELOOP, unix.ENXIO, unix.EBUSY}, func(e error) bool { return errors.Is(err, e) }) {
			m.t.Fatal(op.name, ": ", err)
		}
	}
}

// path is mostly one that exists.
func (m *fileMutator) path() string {
	files := []string{m.top + "/f"}
	dirs := []string{}
	must(m.t, filepath.WalkDir(m.top, func(path string, entry fs.DirEntry, err error) error {
		if entry.IsDir() {
			dirs = append(dirs, path)
		}
		if path != m.top {
			files = append(files, path)
		}
		return err
	}))
	if m.IntN(3) > 0 {
		return files[m.IntN(len(files))]
	}
	return fmt.Sprint(dirs[m.IntN(len(dirs))], "/", strings.Repeat("n", 1+m.IntN(2)*200), m.IntN(100))
}

func (m *fileMutator) size() int64 { return 1 + m.Int64N(1<<(8+m.IntN(13))) }

type operation struct {
	name string
	run  func(path string) error
}

// onFile opens the path or, at times, takes a file that is being kept open and may have been deleted.
func (m *fileMutator) onFile(flags int, use func(file *os.File, fd int) error) func(string) error {
	return func(path string) error {
		if len(m.open) > 0 && flags == 0 && m.IntN(3) == 0 {
			file := m.open[m.IntN(len(m.open))]
			return use(file, int(file.Fd()))
		}
		file, err := openRegular(path, flags)
		if err != nil {
			return err
		}
		defer file.Close()
		return use(file, int(file.Fd()))
	}
}

func openRegular(path string, flags int) (*os.File, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, unix.EINVAL
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|flags, 0o600)
}

func (m *fileMutator) operations() []operation {
	fallocate := func(mode uint32) func(string) error {
		return m.onFile(0, func(_ *os.File, fd int) error { return unix.Fallocate(fd, mode, m.size()&^4095, m.size()&^4095+4096) })
	}
	writeAt := func(fd int, data []byte, offset int64) error { _, err := unix.Pwrite(fd, data, offset); return err }
	return []operation{
		{"append", m.onFile(os.O_APPEND, func(_ *os.File, fd int) error { return writeAt(fd, make([]byte, m.size()), 0) })},
		{"rewrite", m.onFile(os.O_TRUNC, func(_ *os.File, fd int) error { return writeAt(fd, make([]byte, m.size()), 0) })},
		{"overwrite", m.onFile(0, func(_ *os.File, fd int) error { return writeAt(fd, make([]byte, m.size()), m.size()) })},
		{"scatter", m.onFile(0, func(_ *os.File, fd int) (err error) { // enough extents for a tree
			for i := range int64(40) {
				err = errors.Join(err, writeAt(fd, []byte{1}, i<<15))
			}
			return err
		})},
		{"direct", m.onFile(unix.O_DIRECT, func(_ *os.File, fd int) error {
			return withMapping(-1, 64<<10, func(aligned []byte) error { return writeAt(fd, aligned, m.size()&^4095) })
		})},
		{"io_uring", m.onFile(0, func(_ *os.File, fd int) error { return writeByRing(fd, make([]byte, m.size()), m.size()) })},
		{"mmap", m.onFile(0, func(file *os.File, fd int) error {
			size := m.size()
			if err := file.Truncate(size); err != nil {
				return err
			}
			return withMapping(fd, size, func(mapped []byte) error { clear(mapped[len(mapped)/2:]); return nil })
		})},
		{"copy_file_range", m.onFile(0, func(_ *os.File, to int) error {
			return m.onFile(0, func(_ *os.File, from int) error {
				_, err := unix.CopyFileRange(from, new(int64(0)), to, new(m.size()&^4095), int(m.size()), 0)
				return err
			})(m.path())
		})},
		{"truncate", func(path string) error { return os.Truncate(path, m.size()) }},
		{"ftruncate", m.onFile(0, func(file *os.File, _ int) error { return file.Truncate(m.size()) })},
		{"fallocate", fallocate(0)},
		{"fallocate past the end", fallocate(unix.FALLOC_FL_KEEP_SIZE)},
		{"punch", fallocate(unix.FALLOC_FL_KEEP_SIZE | unix.FALLOC_FL_PUNCH_HOLE)},
		{"zero", fallocate(unix.FALLOC_FL_ZERO_RANGE)},
		{"fsync", m.onFile(0, func(file *os.File, _ int) error { return file.Sync() })},
		{"xattr", func(path string) error { return unix.Lsetxattr(path, "user.x", make([]byte, 300*m.IntN(4)), 0) }},
		{"chmod", m.onFile(0, func(file *os.File, _ int) error { return file.Chmod(0o640) })},
		{"rename", func(path string) error { return unix.Rename(path, m.path()) }},
		{"exchange", func(path string) error {
			return unix.Renameat2(unix.AT_FDCWD, path, unix.AT_FDCWD, m.path(), unix.RENAME_EXCHANGE)
		}},
		{"link", func(path string) error { return os.Link(path, fmt.Sprint(m.top, "/link", m.IntN(1000))) }},
		{"symlink", func(path string) error { return os.Symlink(strings.Repeat("x", 1+m.IntN(250)), fmt.Sprint(path, "s")) }},
		{"fifo", func(path string) error { return unix.Mkfifo(path+"p", 0o600) }},
		{"mkdir", func(path string) error { return os.Mkdir(path+"d", 0o700) }},
		{"remove", os.Remove},
		{"remove all", os.RemoveAll},
		{"keep open", func(path string) error {
			file, err := openRegular(path, 0)
			if err != nil {
				return err
			}
			m.open = append(m.open, file)
			if m.IntN(2) == 0 {
				return os.Remove(path)
			}
			return nil
		}},
		{"close", func(string) error {
			if len(m.open) == 0 {
				return unix.ENOENT
			}
			file := m.open[0]
			m.open = m.open[1:]
			return file.Close()
		}},
		{"sync", func(string) error { unix.Sync(); return nil }},
		{"drop caches", func(string) error { return os.WriteFile("/proc/sys/vm/drop_caches", []byte("2"), 0) }},
	}
}

func withMapping(fd int, size int64, use func([]byte) error) error {
	flags := unix.MAP_SHARED
	if fd < 0 {
		flags |= unix.MAP_ANONYMOUS
	}
	mapped, err := unix.Mmap(fd, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		return err
	}
	return errors.Join(use(mapped), unix.Munmap(mapped))
}

// writeByRing makes a ring for one IORING_OP_WRITE. The layouts are those of linux/io_uring.h.
//
//nolint:gosec // a ring is memory that is shared with the kernel
func writeByRing(fd int, data []byte, offset int64) error {
	var params struct {
		_          [11]uint32
		submitTail uint32
		_          [13]uint32
		results    uint32
		_          [4]uint32
	}
	ring, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&params)), 0)
	if errno != 0 {
		return fmt.Errorf("io_uring_setup: %s", errno.Error())
	}
	defer unix.Close(int(ring))
	queues, queuesErr := unix.Mmap(int(ring), 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	entries, entriesErr := unix.Mmap(int(ring), 0x10000000, 64, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err := errors.Join(queuesErr, entriesErr); err != nil {
		return err
	}
	type entry struct {
		opcode uint8
		fd     int32
		offset int64
		data   unsafe.Pointer
		length uint32
	}
	*(*entry)(unsafe.Pointer(&entries[0])) = entry{23, int32(fd), offset, unsafe.Pointer(&data[0]), uint32(len(data))}
	atomic.StoreUint32((*uint32)(unsafe.Pointer(&queues[params.submitTail])), 1)
	result := (*int32)(unsafe.Pointer(&queues[params.results+8]))
	for submit := uintptr(1); atomic.LoadInt32(result) == 0; submit = 0 {
		if _, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, ring, submit, 1, 1, 0, 0); errno != 0 && errno != unix.EINTR {
			return fmt.Errorf("io_uring_enter: %s", errno.Error())
		}
	}
	if int(*result) != len(data) {
		return fmt.Errorf("io_uring wrote %d of %d bytes", *result, len(data))
	}
	return errors.Join(unix.Munmap(queues), unix.Munmap(entries))
}
