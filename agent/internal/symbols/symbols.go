// Package symbols finds the function at an offset of a 64-bit ELF file.
//
// The file is a pod's. debug/elf would hold its tables in memory, at whatever size they claim, so they are streamed here.
package symbols

import (
	"bufio"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
)

const (
	// maxSymbols bounds the time that a search takes, to about 50 ms.
	maxSymbols   = 2_000_000
	maxSections  = 256
	maxNameBytes = 128
)

var order = binary.LittleEndian

// At returns the name of the function that holds the byte at an offset, or nothing.
func At(file io.ReaderAt, offset uint64) string {
	sections := readSections(file)
	for _, code := range sections {
		if code.Flags&uint64(elf.SHF_EXECINSTR) == 0 || offset < code.Off || offset-code.Off >= code.Size {
			continue
		}
		for _, table := range sections {
			kind := elf.SectionType(table.Type)
			if kind != elf.SHT_SYMTAB && kind != elf.SHT_DYNSYM || int(table.Link) >= len(sections) {
				continue
			}
			if name, ok := search(file, table, code.Addr+offset-code.Off); ok {
				return readName(file, sections[table.Link].Off+uint64(name))
			}
		}
		break
	}
	return ""
}

func from(file io.ReaderAt, offset, size uint64) io.Reader {
	const maxOffset = 1 << 40
	return io.NewSectionReader(file, int64(min(offset, maxOffset)), int64(size))
}

// readSections keeps the type of only the first symbol table of each kind, so that a file cannot multiply the search.
func readSections(file io.ReaderAt) []elf.Section64 {
	var header elf.Header64
	err := binary.Read(from(file, 0, 64), order, &header)
	if err != nil || string(header.Ident[:4]) != elf.ELFMAG || elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 {
		return nil
	}
	sections := make([]elf.Section64, min(header.Shnum, maxSections))
	if binary.Read(from(file, header.Shoff, uint64(binary.Size(sections))), order, sections) != nil {
		return nil
	}
	seen := map[uint32]bool{}
	for i, section := range sections {
		if seen[section.Type] {
			sections[i].Type = uint32(elf.SHT_NULL)
		}
		seen[section.Type] = true
	}
	return sections
}

// search returns the place of a function's name in the table of strings.
func search(file io.ReaderAt, table elf.Section64, address uint64) (name uint32, ok bool) {
	symbols := bufio.NewReaderSize(from(file, table.Off, min(table.Size, maxSymbols*elf.Sym64Size)), 64<<10)
	var symbol [elf.Sym64Size]byte // laid out as elf.Sym64
	for {
		if _, err := io.ReadFull(symbols, symbol[:]); err != nil {
			return 0, false
		}
		start := order.Uint64(symbol[8:])
		size := order.Uint64(symbol[16:])
		if elf.ST_TYPE(symbol[4]) == elf.STT_FUNC && address >= start && address-start < size {
			return order.Uint32(symbol[:]), true
		}
	}
}

func readName(file io.ReaderAt, offset uint64) string {
	read, _ := io.ReadAll(from(file, offset, maxNameBytes)) // what could be read will do
	name, _, _ := bytes.Cut(read, []byte{0})
	return string(name)
}
