// Package text makes untrusted bytes fit for annotations, protobuf strings and terminals.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Escape writes each byte that is not part of a printable UTF-8 character as \xNN. Escaping twice changes nothing
// more, so each program escapes what it receives without knowing whether the sender did.
func Escape(s string) string {
	var out strings.Builder
	kept := 0
	for i := 0; i < len(s); {
		if s[i] >= ' ' && s[i] <= '~' {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		if !unicode.IsPrint(r) || r == utf8.RuneError && size == 1 {
			out.WriteString(s[kept:i])
			for _, b := range []byte(s[i : i+size]) {
				fmt.Fprintf(&out, `\x%02x`, b)
			}
			kept = i + size
		}
		i += size
	}
	if kept == 0 {
		return s
	}
	return out.String() + s[kept:]
}

const ellipsis = "…"

// Clean escapes s and cuts it to at most limit bytes, of which the last three are then an ellipsis.
func Clean(s string, limit int) string {
	s = Escape(s)
	if len(s) <= limit {
		return s
	}
	end := max(limit-len(ellipsis), 0)
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + ellipsis
}

// Duration writes a length of time with two or three figures: "20 ms", "3.9 s", "90 s", "18 min", "2.5 h".
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < 10*time.Second:
		return oneDecimal(d.Seconds()) + " s"
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d < 2*day:
		return oneDecimal(d.Hours()) + " h"
	}
	return oneDecimal(d.Hours()/24) + " days"
}

func oneDecimal(value float64) string {
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0")
}

// Bytes writes a size in binary units, with one decimal where that is not zero: "20 MiB", "1.5 GiB".
func Bytes(n int64) string {
	units := []string{"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	value := float64(n)
	unit := 0
	for value >= 1024 {
		value /= 1024
		unit++
	}
	return oneDecimal(value) + " " + units[unit]
}
