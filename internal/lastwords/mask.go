package lastwords

import (
	"slices"
	"strings"
)

const masked = "***"

// maxPasses bounds the search for a text in which the patterns find nothing more. Nearly every text needs two.
const maxPasses = 4

// span is a range of bytes.
type span struct{ from, to int }

// marks says of each byte of a text whether it is to be hidden. Every rule looks at the same text, and the mask comes last.
// Otherwise a Secret with the value "postgres" would take from the patterns the URL that they know a password by.
type marks []bool

func (m marks) add(s span) {
	for i := s.from; i < s.to; i++ {
		m[i] = true
	}
}

// hide replaces each run of marked bytes with the mask.
func (m marks) hide(line string) string {
	var out strings.Builder
	for i := range len(line) {
		switch {
		case !m[i]:
			out.WriteByte(line[i])
		case i == 0 || !m[i-1]:
			out.WriteString(masked)
		}
	}
	return out.String()
}

// mask hides the values, and whatever looks like a token, a key or a password. It returns at most maxMaskedBytes of each line.
// Masking the result again changes nothing.
func (v Values) mask(lines []string) []string {
	lines = v.maskOnce(lines)
	for range maxPasses {
		again := Values{}.maskOnce(lines)
		if slices.Equal(again, lines) {
			return lines
		}
		lines = again
	}
	return slices.Repeat([]string{masked}, len(lines))
}

func (v Values) maskOnce(lines []string) []string {
	text := strings.Join(lines, "\n")
	found := make(marks, len(text))
	v.mark(text, found)
	out := make([]string, len(lines))
	for i, line := range lines {
		own := found[:len(line)]
		found = found[min(len(line)+1, len(found)):]
		for _, s := range secretsIn(line) {
			own.add(s)
		}
		if endsKey(lines, i) {
			own.add(span{0, len(line)})
		}
		out[i] = own.hide(clip(line, maxMaskedBytes))
	}
	return out
}

func clip(s string, bytes int) string { return s[:min(len(s), bytes)] }
