package lastwords

import (
	"regexp"
	"strings"
)

// secrecy is what a name says of its value.
type secrecy int

const (
	public secrecy = iota
	// vague names are also plain words, as in "cannot read token: EOF".
	vague
	certain
)

var (
	// namePattern matches each word that may be a secret's name. secrecyOf decides.
	namePattern = regexp.MustCompile(`(?i)[\w.-]*(?:pass|pwd|secret|token|credential|key|auth|cookie|sig)[\w-]*`)
	wordBreak   = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	separators  = strings.NewReplacer("-", "_", ".", "_")

	passwordName = regexp.MustCompile(`pass(?:words?|wd|phrase)$`)
	keyName      = regexp.MustCompile(`(?:api|access|account|app|auth|client|encryption|hmac|jwt|license|master|private|secret|signing|storage)` +
		`_?key(?:_base|_data)?$|secret_?(?:id|string|value)$`)
	vagueName = regexp.MustCompile(`(?:secret|token|credentials?|authorization|cookie|(?:^|_)(?:pass|pwd|auth))$`)
	// These end like a secret's name, and are settings or the names of things.
	settingName = regexp.MustCompile(`^(?:no|use|skip|ask|enable|disable|require|has)_|(?:pull|existing)_secret$|(?:next|page|eos|bos|pad)_token$`)
)

func secrecyOf(name string) secrecy {
	words := strings.ToLower(wordBreak.ReplaceAllString(strings.TrimLeft(name, "-"), "${1}_${2}"))
	words = strings.TrimRight(separators.Replace(words), "_0123456789")
	switch {
	case settingName.MatchString(words):
		return public
	case passwordName.MatchString(words) || keyName.MatchString(words):
		return certain
	case !vagueName.MatchString(words):
		return public
	case strings.Contains(words, "_"):
		return certain
	default:
		return vague
	}
}

// named is a name in a line, with what stands around it.
type named struct {
	before, name, after string
	secrecy             secrecy
}

// namedSecretsIn finds the values whose names say that they are secret.
func namedSecretsIn(line string) (found []span) {
	end := 0
	for _, match := range namePattern.FindAllStringIndex(line, -1) {
		if match[0] < end {
			continue
		}
		n := named{before: line[:match[0]], name: line[match[0]:match[1]], after: line[match[1]:]}
		if name, ok := strings.CutPrefix(n.name, "u0026"); ok { // an "&" in Go's JSON
			n.before, n.name = "&", name
		}
		if value := n.value(); value.to > value.from {
			end = match[1] + value.to
			found = append(found, span{match[1] + value.from, end})
		}
	}
	return found
}

// Each of these matches what follows a name. Its group is the value.
var (
	inQuery     = regexp.MustCompile(`^=([^\s&"'\\]+)`)
	inList      = regexp.MustCompile(`^=([^\s;"']+)`)
	inElement   = regexp.MustCompile(`^>([^<]+)</`)
	afterEquals = regexp.MustCompile(`^=(` + bareValue + `)`)
	afterColon  = regexp.MustCompile(`^:(` + bareValue + `)`)
	afterFlag   = regexp.MustCompile(`^ +([^\s"'-]\S*)`)
	afterSpace  = regexp.MustCompile(`^(?::|\s+=>?)\s+(` + bareValue + `)`)

	// These end in a quote, which is their group.
	quoteAfterSign  = regexp.MustCompile(`^(?:\\?["'])?\]?\s*(?:=>|[:=])\s*\[?[bu]?(\\?["'])`)
	quoteAfterComma = regexp.MustCompile(`^\\?["'],\s*[bu]?(\\?["'])`)
	quoteAfterFlag  = regexp.MustCompile(`^ +(\\?["'])`)
)

// bareValue runs to the next space, or to a quote that closes the string in which it stands.
const bareValue = `[^\s"':=](?:[^\s"']|["'][^\s,:)\]}])*`

// value returns the secret's place in what follows the name. It is empty where there is none.
func (n named) value() span {
	inURL := strings.HasSuffix(n.before, "?") || strings.HasSuffix(n.before, "&")
	if lower := strings.ToLower(n.name); inURL && (lower == "sig" || strings.HasSuffix(lower, "signature")) {
		return n.find(inQuery)
	}
	n.secrecy = secrecyOf(n.name)
	isPath := strings.HasSuffix(n.before, "/") && !strings.HasPrefix(n.after, "=")
	isWorkingFolder := strings.HasSuffix(n.name, "PWD") && strings.HasPrefix(n.after, "=/")
	if n.secrecy == public || isPath || isWorkingFolder {
		return span{}
	}
	if value, ok := n.quoted(); ok {
		return value
	}
	value := n.bare(inURL)
	if !isNoProse(n.text(value)) {
		return span{}
	}
	return value
}

func (n named) find(pattern *regexp.Regexp) span {
	match := pattern.FindStringSubmatchIndex(n.after)
	if match == nil {
		return span{}
	}
	return span{match[2], match[3]}
}

func (n named) text(s span) string { return n.after[s.from:s.to] }

func (n named) isFlag() bool { return strings.HasPrefix(n.name, "-") }

// beginsLine allows for the indentation of YAML.
func (n named) beginsLine() bool { return strings.Trim(n.before, " \t-") == "" }

// quoted finds a value in quotes. One that is never closed runs to the line's end.
func (n named) quoted() (value span, ok bool) {
	quote := n.find(quoteAfterSign)
	inPair := strings.HasSuffix(n.before, "('") || strings.HasSuffix(n.before, `("`)
	if quote == (span{}) && (n.isFlag() || inPair) {
		quote = n.find(quoteAfterComma)
	}
	if quote == (span{}) && n.isFlag() {
		quote = n.find(quoteAfterFlag)
	}
	if quote == (span{}) {
		return span{}, false
	}
	value = span{quote.to, quote.to}
	for value.to < len(n.after) && !strings.HasPrefix(n.after[value.to:], n.text(quote)) {
		if n.after[value.to] == '\\' {
			value.to += len(n.text(quote)) // within an escaped string, an escape is twice as long
		}
		value.to = min(value.to+1, len(n.after))
	}
	inSentence := n.secrecy == vague && strings.HasPrefix(n.after, ": ") && strings.HasSuffix(n.before, " ") && !n.beginsLine()
	if inSentence && !looksRandom(n.text(value)) { // Unexpected token: '}'
		return span{}, true
	}
	return value, true
}

func (n named) bare(inURL bool) span {
	switch {
	case inURL:
		return n.find(inQuery)
	case strings.HasSuffix(n.before, "<"):
		return n.find(inElement)
	case strings.HasPrefix(n.after, "=") && strings.HasSuffix(n.before, ";"):
		return n.find(inList)
	case strings.HasPrefix(n.after, "="):
		return n.find(afterEquals)
	case n.isFlag() && strings.HasPrefix(n.after, " "):
		return n.find(afterFlag)
	}
	if value := n.find(afterColon); value != (span{}) {
		inARN := strings.HasSuffix(n.before, ":") && n.secrecy == vague
		if inARN || strings.HasPrefix(n.text(value), "[") { // a header in Go's map, which has its own shape
			return span{}
		}
		return value
	}
	if value := n.find(afterSpace); value != (span{}) && n.isSetting(value) {
		return value
	}
	return span{}
}

// isSetting tells "password: hunter2" from "cannot read password: bad file descriptor".
func (n named) isSetting(value span) bool {
	text := n.text(value)
	endsLine := strings.TrimSpace(n.after[value.to:]) == ""
	switch {
	case strings.HasSuffix(text, ":") || text[0] == '/' || len(text) < 3:
		return false
	case looksRandom(strings.TrimRight(text, ",}")), n.beginsLine() && endsLine:
		return true
	case n.secrecy == vague:
		return false
	default:
		isCode := strings.Trim(text, "0123456789") == "" && len(text) == 3 // 401 Unauthorized
		return endsLine || strings.HasSuffix(text, ",") || hasDigit(text) && !isCode
	}
}
