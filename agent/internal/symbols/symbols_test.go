package symbols

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"testing"
)

// library has 0x100 bytes of code at the offset 0x1000 and the address 0x5000. "first" is in its first half.
func library() []byte {
	header := elf.Header64{Shoff: 64, Shnum: 3}
	copy(header.Ident[:], elf.ELFMAG+"\x02")
	const symbols = 64 + 3*64
	sections := []elf.Section64{
		{Type: uint32(elf.SHT_PROGBITS), Flags: uint64(elf.SHF_EXECINSTR), Off: 0x1000, Addr: 0x5000, Size: 0x100},
		{Type: uint32(elf.SHT_DYNSYM), Off: symbols, Size: 2 * elf.Sym64Size, Link: 2},
		{Type: uint32(elf.SHT_STRTAB), Off: symbols + 2*elf.Sym64Size},
	}
	file, _ := binary.Append(nil, order, header)
	file, _ = binary.Append(file, order, sections)
	file, _ = binary.Append(file, order, []elf.Sym64{
		{Name: 0, Info: uint8(elf.STT_OBJECT), Value: 0x5000, Size: 0x100},
		{Name: 5, Info: uint8(elf.STT_FUNC), Value: 0x5000, Size: 0x80},
	})
	return append(file, "data\x00first\x00"...)
}

func TestAt(t *testing.T) {
	for offset, want := range map[uint64]string{0x1000: "first", 0x107f: "first", 0x1080: "", 0xfff: "", 0x5000: ""} {
		if got := At(bytes.NewReader(library()), offset); got != want {
			t.Errorf("%#x: got %q, want %q", offset, got, want)
		}
	}
}

func FuzzAt(f *testing.F) {
	f.Add(library(), uint64(0x1001))
	f.Add(library()[:200], uint64(0x1001))
	f.Fuzz(func(t *testing.T, file []byte, offset uint64) {
		if name := At(bytes.NewReader(file), offset); len(name) > maxNameBytes {
			t.Errorf("got %q", name)
		}
	})
}
