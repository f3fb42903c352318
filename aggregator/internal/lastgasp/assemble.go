package lastgasp

import (
	"bytes"
	"slices"
	"strings"

	"epitaph.dev/epitaph/internal/kmsgrecord"
)

// maxPartials bounds the records of one sender that wait for fragments. A kernel sends one record at a time.
const maxPartials = 2

// fragments puts extended records together.
type fragments []*partial

type partial struct {
	priority         kmsgrecord.Priority
	sequence, micros uint64
	body             []byte // a datagram has no zero bytes, so these mark what is missing
	missing          int
}

// add returns a record's body once it is whole.
func (f *fragments) add(d datagram) (string, bool) {
	if d.Total == 0 {
		return d.Body, true
	}
	i := slices.IndexFunc(*f, func(p *partial) bool {
		return p.sequence == d.Sequence && p.micros == d.Micros && p.priority == d.Priority && len(p.body) == d.Total
	})
	if i < 0 {
		if len(*f) == maxPartials {
			*f = slices.Delete(*f, 0, 1)
		}
		i = len(*f)
		*f = append(*f, &partial{
			priority: d.Priority, sequence: d.Sequence, micros: d.Micros, body: make([]byte, d.Total), missing: d.Total,
		})
	}
	p := (*f)[i]
	p.missing -= bytes.Count(p.body[d.Offset:d.Offset+len(d.Body)], []byte{0})
	copy(p.body[d.Offset:], d.Body)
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
