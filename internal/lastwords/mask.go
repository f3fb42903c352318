package lastwords

import "regexp"

const masked = "***"

// secrets each have one group, which is what stays before the mask.
var secrets = []*regexp.Regexp{
	// The password of a URL. It may hold an unescaped "@" or "/".
	regexp.MustCompile(`(\w://[^\s/:@]*:)[^\s"']+(?P<after>@)`),
	// A header's credentials, and a value whose name says that it is secret.
	regexp.MustCompile(`(?i)((?:authorization|cookie)\\?["']?\s*[:=]\s*\[?\\?["']?)[^"']+`),
	regexp.MustCompile(`(?i)(\bbearer\s+)[\w.~+/=-]{12,}`),
	regexp.MustCompile(`(?i)(` + sensitiveName + `\\?["']?\s*(?:=>|[:=])\s*\\?")[^"]+`),
	regexp.MustCompile(`(?i)(` + sensitiveName + `["']?\s*(?:=>|[:=])\s*')[^']+`),
	regexp.MustCompile(`(?i)((?:` + sensitiveName + `|[?&]sig|signature)=|--[\w-]*` + sensitiveName + ` +)[^\s"'&]+`),
	// After a colon, a short word is more often an error's text: "cannot read token: EOF".
	regexp.MustCompile(`(?i)(` + sensitiveName + `\s*[:=]\s*)(?:[^\s"'&]*[\d_+/@#$%!-][^\s"'&]*|[^\s"'&]{16,})`),
	regexp.MustCompile(`(?i)(\bpass(?:word|wd|phrase)\s*[:=]\s*)[^\s"']+$`),
	// Tokens that are known by their shape.
	regexp.MustCompile(`()\beyJ[\w-]{8,}\.[\w.-]{8,}`),
	regexp.MustCompile(`()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|sk-|[sr]k_live_|hf_|npm_|AIza|ya29\.|hv[sb]\.)[\w.-]{16,})`),
	regexp.MustCompile(`(hooks\.slack\.com/services/)[\w/]+`),
	regexp.MustCompile(`(PRIVATE KEY(?: BLOCK)?-----).+`),
}

const sensitiveName = `(?:pass(?:word|wd|phrase)|pwd|secret|token|credentials?|(?:api|access|account|private|secret|signing)[_-]?key)`

var (
	keyLine     = regexp.MustCompile(`^\s*[A-Za-z0-9+/]{60,}=*\s*$`)
	lastKeyLine = regexp.MustCompile(`^\s*[A-Za-z0-9+/]+=*\s*$`)
)

// mask hides what looks like a token, a key or a password. Masking twice changes nothing more.
func mask(lines []string) []string {
	out := make([]string, len(lines))
	inKey := false
	for i, line := range lines {
		wasInKey := inKey
		inKey = keyLine.MatchString(line)
		if inKey || wasInKey && lastKeyLine.MatchString(line) {
			line = masked
		}
		for _, secret := range secrets {
			line = secret.ReplaceAllString(line, "${1}"+masked+"${after}")
		}
		out[i] = line
	}
	return out
}
