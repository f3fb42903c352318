// Package lastwords cuts what a container wrote down to a few safe lines.
package lastwords

import (
	"maps"
	"slices"
	"strings"

	"epitaph.dev/epitaph/internal/headline"
	"epitaph.dev/epitaph/internal/text"
)

// The bounds of a log's tail, which must fit a slot of the spool, and those of a termination message.
const (
	MaxLines     = 20
	MaxLogBytes  = 1800
	MessageBytes = 512
)

const (
	maxLineBytes = 400
	// A line is masked before it is cut, so the cut cannot hide a secret's shape. Only its first maxMaskedBytes can be kept. The
	// masking sees marginBytes beyond those, and marginLines beyond the lines that are kept.
	maxMaskedBytes, marginBytes, marginLines = 4096, 1024, 2
	// An error keeps some lines of its trace on each side, but only after the output's very last lines.
	contextLines, minTailLines = 5, 3
	gap                        = "…"
)

// Withheld stands in for the words of a container whose Secrets' values are not known.
const Withheld = "[Epitaph withheld these words: it could not get the values of the container's Secrets, to mask them]"

// Tail is Values.Tail for a reader that knows no values.
func Tail(lines []string, maxBytes int) []string { return Values{}.Tail(lines, maxBytes) }

// Message is Values.Message for a reader that knows no values.
func Message(message string) []string { return Values{}.Message(message) }

// Tail returns the last lines, escaped and masked, in at most that many bytes.
func (v Values) Tail(lines []string, maxBytes int) []string {
	kept, _ := v.Excerpt(lines, nil, maxBytes)
	return kept
}

// Excerpt is Tail, and also keeps the lines of an error, which may be nil. It returns the index of each line that it keeps. A
// line that marks a gap has that of the next.
func (v Values) Excerpt(lines []string, found *headline.Finding, maxBytes int) (kept []string, indexes []int) {
	var tail []int
	for i := len(lines) - 1; i >= max(len(lines)-MaxLines, 0); i-- {
		tail = append(tail, i)
	}
	essential, context := linesOf(found)
	cleaned := v.cleanEach(lines, slices.Concat(tail, essential, context))

	chosen := map[int]string{}
	take := func(wanted []int) {
		for _, i := range wanted {
			if _, has := chosen[i]; has {
				continue
			}
			chosen[i] = cleaned[i]
			if with, _ := joinWithGaps(chosen); len(chosen) > 1 && (len(with) > MaxLines || size(with) > maxBytes) {
				delete(chosen, i)
				return
			}
		}
	}
	take(essential)
	take(tail[:min(len(tail), minTailLines)])
	take(context)
	take(tail)
	return joinWithGaps(chosen)
}

// linesOf returns an error's lines, the most telling first.
func linesOf(found *headline.Finding) (essential, context []int) {
	if found == nil {
		return nil, nil
	}
	essential = []int{found.Error}
	if found.Frame >= 0 {
		essential = append(essential, found.Frame)
	}
	context = []int{found.First}
	for distance := 1; distance <= contextLines; distance++ {
		context = append(context, min(found.Error+distance, found.Last), max(found.Error-distance, found.First))
	}
	return essential, context
}

func joinWithGaps(chosen map[int]string) (lines []string, indexes []int) {
	for _, i := range slices.Sorted(maps.Keys(chosen)) {
		if _, follows := chosen[i-1]; !follows && lines != nil {
			lines = append(lines, gap)
			indexes = append(indexes, i)
		}
		lines = append(lines, chosen[i])
		indexes = append(indexes, i)
	}
	return lines, indexes
}

func size(lines []string) (bytes int) {
	for _, line := range lines {
		bytes += len(line) + 1
	}
	return bytes
}

// cleanEach cleans the lines with those indexes, each run of neighbors together.
func (v Values) cleanEach(lines []string, indexes []int) map[int]string {
	cleaned := map[int]string{}
	for _, from := range slices.Sorted(slices.Values(indexes)) {
		if _, done := cleaned[from]; done {
			continue
		}
		to := from + 1
		for slices.Contains(indexes, to) {
			to++
		}
		for i, line := range v.clean(lines, from, to) {
			cleaned[from+i] = line
		}
	}
	return cleaned
}

// clean returns lines[from:to], masked and escaped.
func (v Values) clean(lines []string, from, to int) []string {
	first := max(from-marginLines, 0)
	plain := slices.Clone(lines[first:min(to+marginLines, len(lines))])
	for i, line := range plain {
		plain[i] = clip(headline.Shown(line), maxMaskedBytes+marginBytes)
	}
	kept := v.mask(plain)[from-first : to-first]
	for i, line := range kept {
		kept[i] = text.Clean(strings.ReplaceAll(line, "\t", "    "), maxLineBytes)
	}
	return kept
}

// Headline returns an error's headline and its fingerprint, both made from masked text.
func (v Values) Headline(lines []string, found *headline.Finding) (words, fingerprint string) {
	essential, _ := linesOf(found)
	cleaned := v.cleanEach(lines, essential)
	line, frame := cleaned[found.Error], cleaned[found.Frame]
	return headline.Of(line, frame), headline.Fingerprint(line, frame)
}

// Message is Excerpt for a termination message.
func (v Values) Message(message string) []string {
	message = strings.Trim(message, "\r\n")
	if message == "" {
		return nil
	}
	lines := strings.Split(message, "\n")
	untimed := make([]headline.Line, len(lines))
	for i, line := range lines {
		untimed[i].Text = line
	}
	kept, _ := v.Excerpt(lines, headline.Find(untimed), MessageBytes)
	return kept
}
