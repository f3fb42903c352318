package bpf

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Mark names an inode that is about to change, and what it held until then. It can come ahead of the change by as
// long as one system call takes.
type Mark struct {
	Inode      uint64
	Generation uint32
	// Named is false, and Bytes zero, for an inode that is new or was already deleted.
	Named bool
	Bytes int64
}

// Changes are what happened under one folder.
type Changes struct {
	Marks []Mark
	// NeedsRescan says that marks are missing: the map was full, something was moved or linked into or out of the
	// folder, or its tree reaches TooDeep.
	NeedsRescan bool
	// DirRenamed says that a subfolder was renamed, so a walk that is under way may miss it.
	DirRenamed bool
}

// TooDeep is the depth at which a file can no longer be traced to its watched folder.
const TooDeep = 120

// Location is a folder's device and inode number, as stat gives them.
type Location struct{ Device, Inode uint64 }

func (l Location) key() diskFolderKey {
	return diskFolderKey{Inode: l.Inode, Device: unix.Major(l.Device)<<20 | unix.Minor(l.Device)}
}

// Marks reports changes under at most 2,048 watched folders, on at most 64 ext4 and XFS filesystems.
type Marks struct {
	objects diskObjects

	mu      sync.Mutex
	closers closers
	drivers map[int64]*driver // by the filesystem's magic number

	// These belong to Take. The first four are buffers for reading the maps. In src/disk.c, a folder's flag for
	// NeedsRescan or DirRenamed is a "doubt", and the count of all changes is "stirs".
	keys         []diskMarkKey
	marks        []diskMark
	flagKeys     []diskDoubtKey
	flagValues   []uint32
	changeCounts [2]uint64 // at the last two calls, the earlier first
}

// WatchFiles loads the programs, and attaches those that every filesystem needs.
func WatchFiles() (*Marks, error) {
	m := &Marks{drivers: map[int64]*driver{}}
	if err := load(&m.objects, loadDiskObjects); err != nil {
		return nil, err
	}
	m.closers = closers{&m.objects}
	// Each of these is called from another source file, so the compiler cannot have inlined it away.
	err := errors.Join(
		m.closers.probe(m.objects.OnModify, "mnt_get_write_access_file", "__mnt_want_write_file"),
		m.closers.probe(m.objects.OnSetattr, "setattr_prepare"),
		m.closers.probe(m.objects.OnCreate, "security_inode_init_security"),
		m.closers.probe(m.objects.OnRemove, "security_inode_unlink"),
		m.closers.probe(m.objects.OnRemove, "security_inode_rmdir"),
		m.closers.probe(m.objects.OnLink, "security_inode_link"),
		m.closers.probe(m.objects.OnRename, "security_inode_rename"))
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	marks := m.objects.Marks.MaxEntries()
	flags := m.objects.Doubts.MaxEntries()
	m.keys = make([]diskMarkKey, marks)
	m.marks = make([]diskMark, marks)
	m.flagKeys = make([]diskDoubtKey, flags)
	m.flagValues = make([]uint32, flags)
	return m, nil
}

// Watch starts reporting changes under a folder, with the given ID, which is not zero. Several folders may share one.
func (m *Marks) Watch(at Location, filesystem *unix.Statfs_t, folder uint32) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	layout, err := m.layoutOf(filesystem)
	if err != nil {
		return err
	}
	if err := m.objects.Layouts.Put(at.key().Device, layout); err != nil {
		return fmt.Errorf("no room for another filesystem: %w", err)
	}
	if err := m.objects.Folders.Put(at.key(), folder); err != nil {
		return fmt.Errorf("no room for another folder: %w", err)
	}
	return nil
}

// Unwatch undoes Watch, unless a newer folder has the same inode number by now.
func (m *Marks) Unwatch(at Location, folder uint32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var current uint32
	err := m.objects.Folders.Lookup(at.key(), &current)
	if err == nil && current == folder {
		_ = m.objects.Folders.Delete(at.key()) // it is there, and only this lock's holder deletes
	}
}

// Take returns each folder's changes since the last call. It reads the flags before the marks, so a mark is never
// returned by a later call than a NeedsRescan that happened after it.
func (m *Marks) Take() (map[uint32]Changes, error) {
	var changeCount uint64
	if err := m.objects.Stirs.Get(&changeCount); err != nil {
		return nil, fmt.Errorf("take marks: %w", err)
	}
	// The maps are read once more after the count's last change, since on arm64 the count can show before its mark.
	unchanged := changeCount == m.changeCounts[0]
	m.changeCounts = [2]uint64{m.changeCounts[1], changeCount}
	if unchanged {
		return nil, nil
	}
	flags, flagsErr := drain(m.objects.Doubts, m.flagKeys, m.flagValues)
	marks, marksErr := drain(m.objects.Marks, m.keys, m.marks)
	all := map[uint32]Changes{}
	for _, flag := range m.flagKeys[:flags] {
		changes := all[flag.Folder]
		changes.NeedsRescan = changes.NeedsRescan || flag.Doubt == diskDoubtDOUBT_LOST
		changes.DirRenamed = changes.DirRenamed || flag.Doubt == diskDoubtDOUBT_SHUFFLED
		all[flag.Folder] = changes
	}
	for i, key := range m.keys[:marks] {
		raw := m.marks[i]
		mark := Mark{Inode: key.Inode, Generation: raw.Generation, Named: raw.Named != 0, Bytes: int64(raw.Bytes)}
		changes := all[key.Folder]
		changes.Marks = append(changes.Marks, mark)
		all[key.Folder] = changes
	}
	return all, errors.Join(flagsErr, marksErr)
}

func drain[K, V any](from *ebpf.Map, keys []K, values []V) (int, error) {
	// A batch takes ten times as long to find a map empty.
	if err := from.NextKey(nil, &keys[0]); errors.Is(err, ebpf.ErrKeyNotExist) {
		return 0, nil
	}
	n, err := from.BatchLookupAndDelete(new(ebpf.MapBatchCursor), keys, values, nil)
	if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return 0, fmt.Errorf("take marks: %w", err)
	}
	return n, nil
}

// Close detaches the programs.
func (m *Marks) Close() error { return m.closers.close() }
