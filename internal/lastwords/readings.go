package lastwords

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// reading is a text with some escapes undone. Encoders differ in what they escape and how, so decoding the text finds more than
// encoding the values would.
type reading struct {
	text string
	// starts has the place in the original of each byte, and then the original's length.
	starts []int32
}

// decoder reads the escape at the start of a text. It returns a size of zero where there is none.
type decoder func(text string) (decoded string, size int)

// allReadings joins the text and at most eight other readings of it, so that one search covers them all. Escapes are undone two
// layers deep, as for a URL in JSON.
func allReadings(text string) reading {
	original := reading{text, make([]int32, len(text)+1)}
	for i := range original.starts {
		original.starts[i] = int32(i)
	}
	once := original.decodings(percentEscape, backslashEscape)
	others := slices.Concat(once, original.decodings(lineBreak, shellQuote))
	for _, r := range once {
		others = append(others, r.decodings(percentEscape, backslashEscape)...)
	}
	texts := []string{original.text}
	starts := [][]int32{original.starts}
	for _, r := range others {
		texts = append(texts, r.text)
		starts = append(starts, r.starts)
	}
	return reading{strings.Join(texts, "\n"), slices.Concat(starts...)} // each line break takes the last start of the text before it
}

// decodings has a reading for each kind of escape that occurs.
func (r reading) decodings(escapes ...decoder) (readings []reading) {
	for _, escape := range escapes {
		if decoded, changed := r.decode(escape); changed {
			readings = append(readings, decoded)
		}
	}
	return readings
}

func (r reading) decode(escape decoder) (_ reading, changed bool) {
	var text strings.Builder
	starts := make([]int32, 0, len(r.starts))
	for i := 0; i < len(r.text); {
		decoded, size := escape(r.text[i:])
		changed = changed || size > 0
		if size == 0 {
			decoded, size = r.text[i:i+1], 1
		}
		text.WriteString(decoded)
		for range len(decoded) {
			starts = append(starts, r.starts[i])
		}
		i += size
	}
	return reading{text.String(), append(starts, r.starts[len(r.text)])}, changed
}

// source returns a span's place in the original.
func (r reading) source(s span) span { return span{int(r.starts[s.from]), int(r.starts[s.to])} }

// lineBreak is for base64, which is often wrapped.
func lineBreak(text string) (string, int) {
	if text[0] == '\n' {
		return "", 1
	}
	return "", 0
}

func percentEscape(text string) (string, int) {
	if text[0] != '%' || len(text) < 3 {
		return "", 0
	}
	b, err := strconv.ParseUint(text[1:3], 16, 8)
	if err != nil {
		return "", 0
	}
	return string([]byte{byte(b)}), 3
}

// shellQuote is how a shell's trace puts a quote within quotes.
func shellQuote(text string) (string, int) {
	for _, quote := range []string{`'\''`, `'"'"'`} {
		if strings.HasPrefix(text, quote) {
			return "'", len(quote)
		}
	}
	return "", 0
}

// backslashEscape knows those of JSON, Go and Python.
func backslashEscape(text string) (string, int) {
	switch {
	case text[0] != '\\' || len(text) < 2:
		return "", 0
	case !isAlphanumeric(text[1]) && text[1] != '\n':
		return text[1:2], 2
	}
	if r := utf16.DecodeRune(codeUnit(text), codeUnit(text[min(len(text), 6):])); r != utf8.RuneError {
		return string(r), 12
	}
	r, multibyte, rest, err := strconv.UnquoteChar(text, 0)
	switch {
	case err != nil:
		return "", 0
	case multibyte:
		return string(r), len(text) - len(rest)
	default:
		return string([]byte{byte(r)}), len(text) - len(rest)
	}
}

// codeUnit reads a \uXXXX. JSON writes two for a character beyond 16 bits.
func codeUnit(text string) rune {
	if len(text) < 6 || !strings.HasPrefix(text, `\u`) {
		return 0
	}
	unit, _ := strconv.ParseUint(text[2:6], 16, 16) // zero is no surrogate
	return rune(unit)
}
