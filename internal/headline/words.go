package headline

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"epitaph.dev/epitaph/internal/text"
)

// MaxBytes bounds a headline.
const MaxBytes = maxErrorBytes + maxFrameBytes + len(" []")

const maxErrorBytes, maxFrameBytes = 200, 100

// Of returns the headline for an error's line and a frame, which may be empty. Both must have been masked.
func Of(line, frame string) string {
	headline := text.Clean(gist(line), maxErrorBytes)
	if frame == "" {
		return headline
	}
	return headline + " [" + text.Clean(strings.TrimSpace(undecorated(frame)), maxFrameBytes) + "]"
}

var (
	messageField = regexp.MustCompile(`(?:\b|")(?:msg|message|error|err)(?:": ?|=)"((?:[^"\\]|\\.)*)`)
	klogHeader   = regexp.MustCompile(`^[EF]\d{4} [^\]]*\] `)
)

// gist drops what a logger or a runtime has put around an error. It reads JSON that has been cut, as a decoder would not.
func gist(line string) string {
	line = undecorated(line)
	if header := klogHeader.FindString(line); header != "" {
		return line[len(header):]
	}
	var messages []string
	for _, field := range messageField.FindAllStringSubmatch(line, -1) {
		messages = append(messages, strings.ReplaceAll(field[1], `\"`, `"`))
	}
	if messages != nil && levelMarks[0].MatchString(line) {
		return strings.Join(messages, ": ")
	}
	return strings.TrimSpace(line[len(causedBy.FindString(line)):])
}

var (
	// varying matches quoted values, words that hold a number, a path, an address or a generated name, and the words of dates.
	varying = regexp.MustCompile(`"[^"]*"|'[^']*'|[^\s\[\](),=]*[\d/@-][^\s\[\](),=]*|` +
		`\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|AM|PM)\b`)
	numbers = regexp.MustCompile(`0x[0-9a-f]+|\d+`)
	letters = regexp.MustCompile(`\pL+`)
)

// Fingerprint is the same for the same error in another run. It hashes only the fixed words, and so few bits of them.
func Fingerprint(line, frame string) string {
	fixed := varying.ReplaceAllString(gist(line), " ") + " " + numbers.ReplaceAllString(undecorated(frame), "")
	sum := sha256.Sum256([]byte(strings.Join(letters.FindAllString(fixed, -1), " ")))
	return hex.EncodeToString(sum[:4])
}
