package kernellog

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// expression is a regular expression that passes quickly over a line without any of its keywords. Nearly every line of a
// log is ordinary, and a search for a word costs a fiftieth of a match.
type expression struct {
	regexp *regexp.Regexp
	// Every match contains one of these. There are none where that cannot be said.
	keywords []string
}

func compile(source string) expression {
	compiled := regexp.MustCompile(source)
	parsed, _ := syntax.Parse(source, syntax.Perl) // it has just been parsed
	return expression{compiled, keywordsOf(parsed)}
}

func keywordsOf(part *syntax.Regexp) (keywords []string) {
	switch part.Op {
	case syntax.OpLiteral:
		if part.Flags&syntax.FoldCase == 0 {
			return []string{string(part.Rune)}
		}
	case syntax.OpCapture, syntax.OpPlus:
		return keywordsOf(part.Sub[0])
	case syntax.OpConcat:
		for _, sub := range part.Sub {
			if own := keywordsOf(sub); shortest(own) > shortest(keywords) {
				keywords = own
			}
		}
	case syntax.OpAlternate:
		for _, sub := range part.Sub {
			own := keywordsOf(sub)
			if own == nil {
				return nil
			}
			keywords = append(keywords, own...)
		}
	default:
	}
	return keywords
}

func shortest(words []string) int {
	if len(words) == 0 {
		return 0
	}
	return len(slices.MinFunc(words, func(a, b string) int { return len(a) - len(b) }))
}

func (e expression) mayMatch(s string) bool {
	for _, keyword := range e.keywords {
		if strings.Contains(s, keyword) {
			return true
		}
	}
	return e.keywords == nil
}

func (e expression) matches(s string) bool { return e.mayMatch(s) && e.regexp.MatchString(s) }

// find returns the first match, or "".
func (e expression) find(s string) string {
	if !e.mayMatch(s) {
		return ""
	}
	return e.regexp.FindString(s)
}

// groups returns the first match and its groups, or nil.
func (e expression) groups(s string) []string {
	if !e.mayMatch(s) {
		return nil
	}
	return e.regexp.FindStringSubmatch(s)
}
