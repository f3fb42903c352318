package lastgasp

import (
	"bytes"
	"slices"
)

// tail keeps the last whole lines that fit in its limit. It is a ring, because a fleet's logs are too many for the CPU's
// caches, and moving their text would cost more than all else that a datagram needs.
type tail struct {
	limit int
	// text grows to one byte more than the limit, which shows whether the oldest line is whole. Then oldest goes round.
	text   []byte
	oldest int
}

// add takes a line in two parts, which saves joining them.
func (t *tail) add(prefix []byte, line string) {
	write(t, prefix)
	write(t, line)
	write(t, "\n")
}

func write[Text string | []byte](t *tail, text Text) {
	size := t.limit + 1
	if room := size - len(t.text); room > 0 {
		fits := min(room, len(text))
		if needed := len(t.text) + fits; needed > cap(t.text) { // append would overshoot
			t.text = append(make([]byte, 0, min(2*needed, size)), t.text...)
		}
		t.text = append(t.text, text[:fits]...)
		text = text[fits:]
	}
	for len(text) > 0 {
		n := copy(t.text[t.oldest:], text)
		text = text[n:]
		t.oldest = (t.oldest + n) % size
	}
}

func (t *tail) setLimit(limit int) {
	if limit != t.limit {
		kept := t.kept()
		*t = tail{limit: limit}
		write(t, kept)
	}
}

func (t *tail) kept() []byte {
	text := slices.Concat(t.text[t.oldest:], t.text[:t.oldest])
	if len(text) > t.limit {
		_, text, _ = bytes.Cut(text, []byte{'\n'})
	}
	return text
}
