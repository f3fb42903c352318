package walk

import (
	"context"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// Sum is what some inodes take. Bytes is st_blocks × 512.
type Sum struct {
	Bytes  int64 `json:"bytes"`
	Inodes int64 `json:"inodes"`
}

// Of is one inode's Sum.
func Of(stat *unix.Stat_t) Sum { return Sum{stat.Blocks * 512, 1} }

// Plus adds.
func (s Sum) Plus(other Sum) Sum { return Sum{s.Bytes + other.Bytes, s.Inodes + other.Inodes} }

// Minus subtracts.
func (s Sum) Minus(other Sum) Sum { return Sum{s.Bytes - other.Bytes, s.Inodes - other.Inodes} }

// HardLinked reports whether a walk may meet this inode again.
func HardLinked(stat *unix.Stat_t) bool {
	return stat.Nlink > 1 && stat.Mode&unix.S_IFMT != unix.S_IFDIR
}

// maxWords bounds a Set at about 2 MiB. Filesystems number a tree's inodes closely, so that holds up to 4 million.
const maxWords = 1 << 16

// Set holds inode numbers, as a sparse bitmap of 64-bit words.
type Set struct {
	words map[uint64]uint64
	// Overflowed says that some numbers did not fit, so Add will report them as new again.
	Overflowed bool
}

// Add reports whether the number is new.
func (s *Set) Add(inode uint64) bool {
	word, known := s.words[inode/64]
	bit := uint64(1) << (inode % 64)
	switch {
	case s.words == nil:
		s.words = map[uint64]uint64{inode / 64: bit}
	case known || len(s.words) < maxWords:
		s.words[inode/64] = word | bit
	default:
		s.Overflowed = true
	}
	return word&bit == 0
}

// Measure adds up a tree that is not changing, counting each inode once.
func Measure(ctx context.Context, limiter *rate.Limiter, path string) (sum Sum, err error) {
	top, err := Open(path)
	if err != nil {
		return sum, err
	}
	defer top.Close()
	var seen Set
	err = Tree(ctx, limiter, top, func(e *Entry) {
		if HardLinked(&e.Stat) {
			isNew := seen.Add(e.Stat.Ino)
			if !isNew {
				return
			}
		}
		sum = sum.Plus(Of(&e.Stat))
	})
	return sum, err
}
