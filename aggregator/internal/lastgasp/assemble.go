package lastgasp

import (
	"bytes"
	"slices"
	"strings"
)

// maxPartials bounds the records of one sender that wait for fragments. A kernel sends one record at a time.
const maxPartials = 2

// fragments puts extended records together.
type fragments []*partial

type partial struct {
	header  string
	body    []byte // a datagram has no zero bytes, so these mark what is missing
	missing int
}

// add returns a record's body once it is whole.
func (f *fragments) add(d datagram) (string, bool) {
	if d.total == 0 {
		return d.body, true
	}
	i := slices.IndexFunc(*f, func(p *partial) bool { return p.header == d.header && len(p.body) == d.total })
	if i < 0 {
		if len(*f) == maxPartials {
			*f = slices.Delete(*f, 0, 1)
		}
		i = len(*f)
		*f = append(*f, &partial{header: d.header, body: make([]byte, d.total), missing: d.total})
	}
	p := (*f)[i]
	p.missing -= bytes.Count(p.body[d.offset:d.offset+len(d.body)], []byte{0})
	copy(p.body[d.offset:], d.body)
	if p.missing > 0 {
		return "", false
	}
	*f = slices.Delete(*f, i, i+1)
	return string(p.body), true
}

// lines puts the basic format's lines together, which a kernel may cut anywhere. It holds at most two datagrams' worth.
type lines struct{ rest []byte }

func (l *lines) add(text string) []string {
	var whole []string
	for piece := range strings.Lines(text) {
		l.rest = append(l.rest, piece...)
		if strings.HasSuffix(piece, "\n") || len(l.rest) >= maxDatagramBytes {
			whole = append(whole, string(bytes.TrimRight(l.rest, "\r\n")))
			l.rest = nil
		}
	}
	return whole
}

// tail keeps the last whole lines that fit in its limit. It holds up to a quarter more, so as not to copy for each line.
type tail struct {
	limit int
	text  []byte
}

// add takes a line in two parts, which saves joining them.
func (t *tail) add(prefix []byte, line string) {
	most := t.limit + t.limit/4
	size := len(prefix) + len(line) + 1
	if len(t.text)+size > most {
		t.text = append(t.text[:0], t.kept()...)
	}
	if needed := len(t.text) + size; needed > cap(t.text) { // append would overshoot
		t.text = append(make([]byte, 0, max(needed, min(2*needed, most))), t.text...)
	}
	t.text = append(append(append(t.text, prefix...), line...), '\n')
}

func (t *tail) kept() []byte {
	if len(t.text) <= t.limit {
		return t.text
	}
	_, kept, _ := bytes.Cut(t.text[len(t.text)-t.limit-1:], []byte{'\n'})
	return kept
}
