package spool

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Format 1 is a header and then the slots, each of slotBytes. Numbers are little-endian. A slot holds a CRC-32C of its
// payload, the payload's length, both in 4 bytes, and the payload: a SequencedEvent. A length of zero is a free slot.
// Every block is written when the file is made, so that later writes need no free space.
const (
	formatVersion = 1
	slots         = 2048
	slotBytes     = 2048
	slotOverhead  = 8
	fileBytes     = (1 + slots) * slotBytes
)

var (
	magic     = [8]byte{'E', 'P', 'I', 'T', 'A', 'P', 'H', 0}
	checksums = crc32.MakeTable(crc32.Castagnoli)
)

type header struct {
	Magic   [8]byte
	Version uint32
	// Run counts the openings of the file. It is the upper half of each sequence number, which therefore never
	// repeats, although no write is waited for.
	Run uint32
	ID  [16]byte
}

func newHeader() header {
	h := header{Magic: magic, Version: formatVersion}
	_, _ = rand.Read(h.ID[:]) // never fails
	return h
}

type file struct {
	*os.File
	header
}

// openFile opens the file, or makes it, and begins a new run. It never overwrites a file that it cannot read.
func openFile(path string) (*file, error) {
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		if err := create(path); err != nil {
			return nil, err
		}
	}
	handle, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	f := &file{File: handle}
	if err := f.beginRun(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
	}
	return f, nil
}

func create(path string) error {
	content := make([]byte, fileBytes)
	if _, err := binary.Encode(content, binary.LittleEndian, newHeader()); err != nil {
		return err
	}
	partial, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = partial.Write(content)
	if err := errors.Join(err, partial.Sync(), partial.Close()); err != nil {
		return errors.Join(err, os.Remove(partial.Name()))
	}
	return os.Rename(partial.Name(), path)
}

func (f *file) beginRun() error {
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return fmt.Errorf("another agent has it open: %w", err)
	}
	if err := binary.Read(f, binary.LittleEndian, &f.header); err != nil || f.Magic != magic {
		return errors.New("this is not a spool; move it away")
	}
	if f.Version != formatVersion {
		return fmt.Errorf("it has format %d, and this agent reads format %d", f.Version, formatVersion)
	}
	f.Run++
	if err := binary.Write(io.NewOffsetWriter(f, 0), binary.LittleEndian, f.header); err != nil {
		return err
	}
	return f.Sync()
}

func offset(slot int) int64 { return int64(1+slot) * slotBytes }

func (f *file) Identity() (id [16]byte, run uint32) { return f.ID, f.Run }

func (f *file) ReadSlot(slot int) (*epitaphv1.SequencedEvent, error) {
	var content [slotBytes]byte
	if _, err := f.ReadAt(content[:], offset(slot)); err != nil {
		return nil, err
	}
	sum := binary.LittleEndian.Uint32(content[:])
	length := binary.LittleEndian.Uint32(content[4:])
	if length == 0 {
		return nil, nil
	}
	if length > slotBytes-slotOverhead || crc32.Checksum(content[slotOverhead:slotOverhead+length], checksums) != sum {
		return nil, errors.New("wrong checksum")
	}
	event := &epitaphv1.SequencedEvent{}
	if err := proto.Unmarshal(content[slotOverhead:slotOverhead+length], event); err != nil {
		return nil, err
	}
	return event, nil
}

// writeSlot frees the slot if the event is nil.
func (f *file) writeSlot(slot int, event *epitaphv1.SequencedEvent) error {
	payload, err := proto.Marshal(event)
	if err != nil {
		return err
	}
	content := make([]byte, slotBytes)
	binary.LittleEndian.PutUint32(content, crc32.Checksum(payload, checksums))
	binary.LittleEndian.PutUint32(content[4:], uint32(len(payload)))
	copy(content[slotOverhead:], payload)
	_, err = f.WriteAt(content, offset(slot))
	return err
}

// Write waits for the disk only where there are new events: a freed slot that comes back costs one replay.
func (f *file) Write(changes map[int]*epitaphv1.SequencedEvent) error {
	added := false
	for slot, event := range changes {
		if err := f.writeSlot(slot, event); err != nil {
			return err
		}
		added = added || event != nil
	}
	if !added {
		return nil
	}
	return unix.Fdatasync(int(f.Fd()))
}
