package lastwords

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// shape is a pattern whose first group is a secret.
type shape struct {
	// hint is in every match, in lower case. Looking for it is much quicker than the pattern.
	hint    string
	pattern *regexp.Regexp
	// holds is nil where the pattern is enough.
	holds func(secret string) bool
}

const (
	// argument is one word of a command line, quoted or not. arguments are those up to the end of the command.
	argument  = `('[^']+'|"[^"]+"|[^\s'"-]\S*)`
	arguments = `(?: +[^\s|;&]+)*? +`
)

var shapes = []shape{
	// The password of a URL may hold an unescaped "@" or "/". A token can stand in the user's place.
	{"://", regexp.MustCompile(`\w://[^\s/:"'\[]*:([^\s"']+)@`), isNoPort},
	{"://", regexp.MustCompile(`\w://([^\s/:@"']+)@`), looksRandom},
	{"@", regexp.MustCompile(`\w:([^\s"']+)@(?:tcp|unix)\(`), nil},
	{"jdbc:oracle:", regexp.MustCompile(`jdbc:oracle:\w+:\w+/(\S+)@`), nil},
	{"hooks.slack.com", regexp.MustCompile(`hooks\.slack\.com/services/([\w/]+)`), nil},

	// Headers.
	{"authorization", regexp.MustCompile(`(?i)authorization ?[:=] ?\[?(?:basic|bearer|token|negotiate|apikey) +([\w.~+/=-]+)`), isNoProse},
	{"bearer", regexp.MustCompile(`(?i)\bbearer +([\w.~+/=-]{12,})`), hasDigit},
	{"cookie", regexp.MustCompile(`(?i)cookie: ?\[?([\w.-]+=[^"'\]]+)`), nil},

	// Programs whose flag for a password does not say so.
	{" -p", regexp.MustCompile(`\b(?:mysql|mariadb)[\w-]*` + arguments + `-p` + argument), nil},
	{" -p", regexp.MustCompile(`\b(?:(?:docker|podman|buildah|skopeo|oras|registry|az|oc|cf) login|sshpass|mongo(?:sh|dump|restore)?)` +
		arguments + `-p +` + argument), nil},
	{" -p", regexp.MustCompile(`\bsqlcmd` + arguments + `-P +` + argument), nil},
	{"-cli", regexp.MustCompile(`\b(?:redis|valkey)-cli` + arguments + `-a +` + argument), nil},
	{"curl", regexp.MustCompile(`\bcurl` + arguments + `(?:-u *|--user +)['"]?[^\s:]*:([^\s'"]+)`), nil},
	{"alias set", regexp.MustCompile(`\bmc alias set \S+ \S+ \S+ (\S+)`), nil},
	{"sqlplus", regexp.MustCompile(`\bsqlplus` + arguments + `\w+/([^\s@]+)`), nil},

	// SQL, .netrc, a sentence, and the complaint of Go's flag package.
	{"'", regexp.MustCompile(`(?:PASSWORD|(?i:(?:with|encrypted|login) password|identified by)) '((?:[^']|'')+)'`), nil},
	{"login", regexp.MustCompile(`\bmachine \S+ login \S+ password (\S+)`), nil},
	{" is", regexp.MustCompile(`(?i)\b(?:password|passphrase|token|secret|key) is:? +(\S+)`), looksRandom},
	{"for flag", regexp.MustCompile(`invalid value "(.+)" for flag -[\w-]*(?:pass(?:word)?|secret|token|key)(?:[^\w-]|$)`), nil},

	// Tokens and keys that are known by their looks.
	{"eyj", regexp.MustCompile(`\b(eyJ[\w-]{8,}\.[\w.-]{8,})`), nil},
	{"", regexp.MustCompile(`\b((?:AKIA|ASIA)[A-Z0-9]{16}|(?:gh[pousr]_|npm_|hf_|sk-|[sr]k_live_)[A-Za-z0-9]{24,}|` +
		`(?:github_pat_|glpat-|xox[a-z]-|sk-(?:proj|ant)-|AIza|ya29\.|hv[sb]\.)[\w.-]{16,})`), nil},
	{"private key", regexp.MustCompile(`BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(.*\w.*)`), nil},
	{"", regexp.MustCompile(`([A-Za-z0-9+/]{60,}=*)`), looksLikeBase64},
}

// secretsIn finds what a line gives away as a secret.
func secretsIn(line string) []span {
	found := namedSecretsIn(line)
	lower := strings.ToLower(line)
	for _, s := range shapes {
		if !strings.Contains(lower, s.hint) {
			continue
		}
		for _, match := range s.pattern.FindAllStringSubmatchIndex(line, -1) {
			if s.holds == nil || s.holds(line[match[2]:match[3]]) {
				found = append(found, span{match[2], match[3]})
			}
		}
	}
	return found
}

var keyEnd = regexp.MustCompile(`-----END [A-Z ]*PRIVATE KEY`)

// endsKey holds for the last line of a PEM key, which can be too short to be known by its looks.
func endsKey(lines []string, i int) bool {
	return i+1 < len(lines) && keyEnd.MatchString(lines[i+1]) && !strings.Contains(lines[i+1], "-----BEGIN") && !strings.Contains(lines[i], "-----")
}

var port = regexp.MustCompile(`^\d{1,5}[/?#]`)

// isNoPort tells a password from the middle of "http://api:8080/users/ann@example.com".
func isNoPort(s string) bool { return !port.MatchString(s) }

func hasDigit(s string) bool { return strings.ContainsFunc(s, unicode.IsDigit) }

var (
	longHex   = regexp.MustCompile(`^[0-9a-f-]{20,}$`)
	longRun   = regexp.MustCompile(`^[0-9A-Za-z]{16,}$`)
	errorName = regexp.MustCompile(`^[A-Z][a-z]+(?:[A-Z][a-z]+)*\d+$|^[A-Z]+\d+$`) // Error401, AADSTS7000215
)

// looksRandom tells "x7Kq2mPz" from a word, a number, a path, an error's code and a name such as "db-credentials-v2".
func looksRandom(s string) bool {
	if len(s) < 8 || !hasDigit(s) || s[0] == '/' || strings.Contains(s, "://") || errorName.MatchString(s) {
		return false
	}
	bothCases := strings.ContainsFunc(s, unicode.IsUpper) && strings.ContainsFunc(s, unicode.IsLower)
	return bothCases || longHex.MatchString(s) || longRun.MatchString(s)
}

// looksLikeBase64 goes by the capitals. They are 40% of random base64, and few in a path, a digest or a class's name.
func looksLikeBase64(s string) bool {
	capitals := 0
	for _, r := range s {
		if unicode.IsUpper(r) {
			capitals++
		}
	}
	return capitals*5 >= len(s) && strings.ContainsFunc(s, unicode.IsLower)
}

// prose are words that follow a secret's name in a complaint, where a careless program would put its value.
var prose = strings.Fields(`and are argument can cannot denied empty eof expired failed false flag for from has in incorrect invalid is
	may missing must needs nil no none not null on option or parameter provided required requires should timeout to true unauthorized
	undefined unset was when will with without yes`)

func isNoProse(s string) bool {
	word := strings.ToLower(strings.Trim(s, "<>()[].,:;"))
	return word != "" && !slices.Contains(prose, word)
}
