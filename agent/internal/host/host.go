// Package host finds the node's files from inside the agent's container.
package host

import (
	"encoding/binary"
	"os"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
)

// Root is where the node's root filesystem is mounted.
type Root string

// Path resolves a path of the node, following symlinks as the node would. Use it only on paths that no pod can alter.
func (r Root) Path(path string) (string, error) { return securejoin.SecureJoin(string(r), path) }

// ReadFile reads a file of the node.
func (r Root) ReadFile(path string) ([]byte, error) {
	resolved, err := r.Path(path)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(resolved)
}

// Filesystem is a filesystem's size and free room. Blocks reserved for root are not available, as for the kubelet.
type Filesystem struct {
	CapacityBytes  int64 `json:"capacityBytes"`
	AvailableBytes int64 `json:"availableBytes"`
	UsedBytes      int64 `json:"usedBytes"`
	Inodes         int64 `json:"inodes"`
	InodesFree     int64 `json:"inodesFree"`
}

// Statfs measures the filesystem that holds a resolved path.
func Statfs(path string) (Filesystem, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(path, &s); err != nil {
		return Filesystem{}, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	return Filesystem{
		CapacityBytes:  int64(s.Blocks) * s.Frsize,
		AvailableBytes: int64(s.Bavail) * s.Frsize,
		UsedBytes:      int64(s.Blocks-s.Bfree) * s.Frsize,
		Inodes:         int64(s.Files),
		InodesFree:     int64(s.Ffree),
	}, nil
}

// DeviceOf returns the device that holds a resolved path, or zero.
func DeviceOf(path string) uint64 {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0
	}
	return stat.Dev
}

// Handle names an inode of ext4 or XFS for open_by_handle_at. filesystem is the type that statfs gives.
func Handle(filesystem int64, inode uint64, generation uint32) unix.FileHandle {
	const inode32, inode64 = 0x01, 0x81 // FILEID_INO32_GEN, alone and with XFS_FILEID_TYPE_64FLAG
	order := binary.NativeEndian
	if filesystem == unix.XFS_SUPER_MAGIC {
		return unix.NewFileHandle(inode64, order.AppendUint32(order.AppendUint64(nil, inode), generation))
	}
	return unix.NewFileHandle(inode32, order.AppendUint32(order.AppendUint32(nil, uint32(inode)), generation))
}

// Monotonic reads the clock of eBPF's times.
func Monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only for a clock that does not exist
	return time.Duration(now.Nano())
}
