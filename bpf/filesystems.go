package bpf

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// ErrOtherFilesystem is Watch's error for a filesystem that is neither ext4 nor XFS.
var ErrOtherFilesystem = errors.New("eBPF follows only ext4 and XFS")

// ErrDriver wraps Watch's error where attaching to ext4's or XFS's functions failed, and a later call will try again.
var ErrDriver = errors.New("attach to the filesystem's driver")

// driver is the state of the probes on one filesystem driver.
type driver struct {
	attached bool
	offsets  [2]int32 // of the two fields that add up to an inode's size
	err      error
	retry    Retry
}

// ensureAttached calls attach unless it has succeeded, or a retry is not due.
func (d *driver) ensureAttached(attach func() ([2]int32, error)) {
	if d.attached || !d.retry.Due() {
		return
	}
	d.offsets, d.err = attach()
	if d.err == nil {
		d.attached = true
		return
	}
	d.retry.Failed(d.err)
	if !errors.Is(d.err, ErrUnsupported) {
		d.err = fmt.Errorf("%w: %w", ErrDriver, d.err)
	}
}

// layoutOf attaches to a driver when its first folder is watched. Until it has a mount, its module may not be loaded.
func (m *Marks) layoutOf(filesystem *unix.Statfs_t) (diskLayout, error) {
	attach := m.attachExt4
	shifts := [2]uint32{9, 0}
	switch filesystem.Type {
	case unix.EXT4_SUPER_MAGIC:
	case unix.XFS_SUPER_MAGIC:
		block := uint32(bits.TrailingZeros64(uint64(filesystem.Bsize)))
		attach = m.attachXFS
		shifts = [2]uint32{block, block}
	default:
		return diskLayout{}, ErrOtherFilesystem
	}
	d := m.drivers[filesystem.Type]
	if d == nil {
		d = &driver{}
		m.drivers[filesystem.Type] = d
	}
	d.ensureAttached(func() ([2]int32, error) { return m.attachAllOrNone(attach) })
	return diskLayout{Offset: d.offsets, Shift: shifts}, d.err
}

// attachAllOrNone undoes a partial attachment, so that a retry does not attach a program twice.
func (m *Marks) attachAllOrNone(attach func(*btf.Spec, *closers) ([2]int32, error)) (offsets [2]int32, err error) {
	var attached closers
	err = withKernelTypes(func(types *btf.Spec) (err error) {
		offsets, err = attach(types, &attached)
		return err
	})
	if err != nil {
		return offsets, errors.Join(err, attached.close())
	}
	m.closers = append(m.closers, attached...)
	return offsets, nil
}

// ext4's size is i_blocks sectors and i_reserved_quota bytes, which it keeps with quotas off too.
func (m *Marks) attachExt4(types *btf.Spec, attached *closers) ([2]int32, error) {
	own, err := fieldOffsets(types, "ext4", "ext4_inode_info", "vfs_inode", "i_reserved_quota")
	if err != nil {
		return [2]int32{}, err
	}
	vfs, err := fieldOffsets(types, "ext4", "inode", "i_blocks")
	if err != nil {
		return [2]int32{}, err
	}
	return [2]int32{vfs[0], own[1] - own[0]}, errors.Join(
		attached.attach("ext4_request_blocks", m.objects.OnExt4Request),
		attached.attach("ext4_free_blocks", m.objects.OnExt4Release),
		attached.attach("ext4_da_release_space", m.objects.OnExt4Release),
		attached.probe(m.objects.OnExt4Attribute, "ext4_xattr_set_handle"))
}

// XFS's size is i_nblocks and i_delayed_blks. Outside a write, they change in a transaction, or when delayed blocks are dropped.
func (m *Marks) attachXFS(types *btf.Spec, attached *closers) ([2]int32, error) {
	own, err := fieldOffsets(types, "xfs", "xfs_inode", "i_vnode", "i_nblocks", "i_delayed_blks")
	if err != nil {
		return [2]int32{}, err
	}
	return [2]int32{own[1] - own[0], own[2] - own[0]}, errors.Join(
		m.objects.XfsVnode.Set(uint64(own[0])),
		attached.probe(m.objects.OnXfsJoin, "xfs_trans_ijoin"),
		attached.probe(m.objects.OnXfsPunch, "xfs_bmap_punch_delalloc_range"))
}

// fieldOffsets reads a struct from the kernel's types or, failing that, a module's.
func fieldOffsets(types *btf.Spec, module, name string, fields ...string) ([]int32, error) {
	var found *btf.Struct
	err := types.TypeByName(name, &found)
	if err != nil {
		types, err = btf.LoadKernelModuleSpec(module)
		if err == nil {
			err = types.TypeByName(name, &found)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the kernel has no BTF for %s: %w: %w", module, ErrUnsupported, err)
	}
	offsets := make([]int32, 0, len(fields))
	for i, field := range fields {
		for _, member := range found.Members {
			if member.Name == field {
				offsets = append(offsets, int32(member.Offset.Bytes()))
			}
		}
		if len(offsets) == i {
			return nil, fmt.Errorf("this kernel's struct %s has no %s: %w", name, field, ErrUnsupported)
		}
	}
	return offsets, nil
}
