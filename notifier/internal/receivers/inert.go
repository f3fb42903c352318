package receivers

import (
	"regexp"
	"strings"

	"epitaph.dev/epitaph/internal/text"
)

var (
	lookalikes = strings.NewReplacer(
		"<", "‹", ">", "›", "@", "＠", "#", "＃", "&", "＆", "`", "ˋ", "*", "∗", "~", "∼", "|", "¦", "](", "] (", "://", ":∕∕")
	// An underscore within a word formats nothing.
	outerUnderscores = regexp.MustCompile(`(^|[^\pL\pN_])_+|_+($|[^\pL\pN_])`)
)

// inert replaces the characters that mention, link or format in chat with ones that look alike. Escapes would not do: an
// alert's annotations pass through templates that Epitaph does not know.
func inert(s string) string {
	s = lookalikes.Replace(text.Escape(s))
	for outerUnderscores.MatchString(s) { // two matches may need the same character
		s = outerUnderscores.ReplaceAllStringFunc(s, func(match string) string { return strings.ReplaceAll(match, "_", "ˍ") })
	}
	return s
}

func inertLines(lines []string) string {
	var all []string
	for _, line := range lines {
		all = append(all, inert(line))
	}
	return strings.Join(all, "\n")
}
