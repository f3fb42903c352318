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
		*f = append(*f, &partial{header: strings.Clone(d.header), body: make([]byte, d.total), missing: d.total})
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
