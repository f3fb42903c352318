package lastwords

import (
	"encoding/base64"
	"index/suffixarray"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// The bounds of one container's Values.
const (
	MaxValueBytes = 1 << 20
	maxParts      = 10_000
)

const (
	// A Secret often holds settings too, and masking "1" or "db" would hide the diagnosis and no secret. So a value under
	// minValueBytes stays, and one under minInnerBytes is masked only where it is a word of its own.
	minValueBytes, minInnerBytes = 4, 8
	// A long value is looked for in overlapping pieces, so that it is also found where a program or the log has cut it.
	pieceBytes, pieceStep = 32, 16
)

// harmless are common settings, and the lines around a PEM block.
var harmless = regexp.MustCompile(`^(?:(?i:true|false|null|none|trace|debug|info|warn|warning|error|fatal)|-----(?:BEGIN|END) [A-Z ]+-----)$`)

// Values are what a container got from Secrets. The zero value has none, and masks by patterns alone.
type Values struct {
	parts []string
}

// NewValues reports false if the values are beyond the bounds. A program may print a part of one, so each line counts as a
// value too, and so does whatever the patterns find in it, such as the password in a URL.
func NewValues(values []string) (Values, bool) {
	if size(values) > MaxValueBytes+len(values) {
		return Values{}, false
	}
	parts := map[string]bool{}
	add := func(part string) {
		part = strings.TrimSpace(part)
		if len(part) >= minValueBytes && !harmless.MatchString(part) {
			parts[part] = true
		}
	}
	for _, value := range values {
		add(value)
		for line := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == '\n' || r == '\r' }) {
			add(line)
			for _, s := range secretsIn(clip(line, maxMaskedBytes)) {
				add(line[s.from:s.to])
			}
			if len(parts) > maxParts {
				return Values{}, false
			}
		}
	}
	return Values{slices.Collect(maps.Keys(parts))}, true
}

// String keeps the values out of any log.
func (Values) String() string { return masked }

// needle is something to look for.
type needle struct {
	text string
	// wholeWord needs a neighbor that is no letter or digit on each side.
	wholeWord bool
	// In base64, the character before and the one after can each hold a few bits of the value.
	before, after int
}

func formsOf(value string) []needle {
	forms := []needle{{text: value, wholeWord: len(value) < minInnerBytes}}
	if strings.Contains(value, " ") { // as in a form's fields
		forms = append(forms, needle{text: strings.ReplaceAll(value, " ", "+"), wholeWord: len(value) < minInnerBytes})
	}
	// A character of base64 has 6 bits, so a value has three forms, by how many bytes come before it.
	for offset := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString([]byte("\x00\x00"[:offset] + value))
		first := (offset*8 + 5) / 6
		end := (offset + len(value)) * 8 / 6
		form := needle{text: encoded[first:end], before: min(offset, 1), after: len(encoded) - end}
		forms = append(forms, form)
		if strings.ContainsAny(form.text, "+/") {
			form.text = urlAlphabet.Replace(form.text)
			forms = append(forms, form)
		}
	}
	return forms
}

var urlAlphabet = strings.NewReplacer("+", "-", "/", "_")

// needlesOf yields the pieces of each form of a value.
func needlesOf(value string) iter.Seq[needle] {
	return func(yield func(needle) bool) {
		for _, form := range formsOf(value) {
			last := max(len(form.text)-pieceBytes, 0)
			for from := 0; from < last; from += pieceStep {
				if !yield(needle{text: form.text[from : from+pieceBytes], before: form.before}) {
					return
				}
			}
			form.text = form.text[last:]
			if !yield(form) {
				return
			}
		}
	}
}

// mark finds the values in each reading of a text. No needle is longer than pieceBytes, and none that occurs is looked for
// twice, so a byte is marked a bounded number of times whatever the values are.
func (v Values) mark(text string, found marks) {
	if len(v.parts) == 0 {
		return
	}
	readings := allReadings(text)
	index := suffixarray.New([]byte(readings.text))
	seen := map[needle]bool{}
	for _, part := range v.parts {
		for n := range needlesOf(part) {
			if seen[n] {
				continue
			}
			places := index.Lookup([]byte(n.text), -1)
			if len(places) > 0 {
				seen[n] = true
			}
			for _, at := range places {
				if s, ok := n.around(readings.text, at); ok {
					found.add(readings.source(s))
				}
			}
		}
	}
}

// around returns what to hide for a match.
func (n needle) around(text string, at int) (span, bool) {
	end := at + len(n.text)
	touchesBefore := at > 0 && isAlphanumeric(text[at-1])
	touchesAfter := end < len(text) && isAlphanumeric(text[end])
	if n.wholeWord && (touchesBefore && !followsFlag(text[:at]) || touchesAfter) {
		return span{}, false
	}
	if at > 0 && isBase64(text[at-1]) {
		at -= n.before
	}
	if end < len(text) && isBase64(text[end]) {
		end += n.after
	}
	return span{at, end}, true
}

// followsFlag holds after " -p", to which a value is joined.
func followsFlag(before string) bool { return strings.HasSuffix(before[:len(before)-1], " -") }

func isAlphanumeric(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9'
}

func isBase64(b byte) bool { return isAlphanumeric(b) || strings.IndexByte("+/-_", b) >= 0 }
