package lastwords

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func valuesOf(t testing.TB, values ...string) Values {
	t.Helper()
	v, ok := NewValues(values)
	if !ok {
		t.Fatal("the values are beyond the bounds")
	}
	return v
}

func inJSON(s string) string {
	encoded, _ := json.Marshal(s)
	return string(encoded[1 : len(encoded)-1])
}

func randomText(random *rand.Rand, alphabet string, length int) string {
	runes := []rune(alphabet)
	var text strings.Builder
	for range length {
		text.WriteRune(runes[random.IntN(len(runes))])
	}
	return text.String()
}

func TestAValueIsMaskedInEachEncoding(t *testing.T) {
	encoders := map[string]func(string) string{
		"plain": func(s string) string { return s }, "query": url.QueryEscape, "path": url.PathEscape, "JSON": inJSON,
		"JSON in JSON":  func(s string) string { return inJSON(inJSON(s)) },
		"a URL in JSON": func(s string) string { return inJSON(url.PathEscape(s)) },
		"JSON in a URL": func(s string) string { return url.QueryEscape(inJSON(s)) },
		"PHP's JSON":    func(s string) string { return strings.ReplaceAll(inJSON(s), "/", `\/`) },
		"Python's JSON": func(s string) string {
			return strings.NewReplacer("é", `\u00e9`, "😀", `\ud83d\ude00`).Replace(inJSON(s))
		},
		"Go's %+q":  func(s string) string { quoted := strconv.QuoteToASCII(s); return quoted[1 : len(quoted)-1] },
		"the shell": func(s string) string { return strings.ReplaceAll(s, "'", `'\''`) },
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		value := "a" + randomText(random, `bcXY19 "'\/&%+<?é😀`, 2+random.IntN(60)) + "z"
		for name, encode := range encoders {
			if got := valuesOf(t, value).Message("saw " + encode(value) + " there")[0]; got != "saw *** there" {
				t.Fatalf("%s, %q: got %s", name, value, got)
			}
		}
	}
}

func TestAValueIsMaskedInBase64AtEachAlignment(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		value := randomText(random, "abc~?>XYZ012", 4+random.IntN(30))
		before, after := "user:"[:random.IntN(6)], "\nend"[:random.IntN(4)]
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
			encoded := encoding.EncodeToString([]byte(before + value + after))
			// Only the characters that have no bit of the value may stay.
			want := "got " + encoded[:len(before)*8/6] + masked + encoded[((len(before)+len(value))*8+5)/6:]
			if got := valuesOf(t, value).Message("got " + encoded)[0]; got != want {
				t.Fatalf("%q: got %s, want %s", value, got, want)
			}
			inURL := valuesOf(t, value).Message("got " + url.QueryEscape(encoded))[0]
			if got, _ := url.QueryUnescape(inURL); got != want {
				t.Fatalf("%q in a URL: got %s, want %s", value, got, want)
			}
		}
	}
}

func TestWhatIsMaskedByValue(t *testing.T) {
	const long = "the quick brown fox jumps over the lazy dog, and then over the fence"
	for name, c := range map[string]struct {
		values []string
		marked string
	}{
		"a file's last line break":  {[]string{"opensesame\n"}, "tried «opensesame»."},
		"within a word":             {[]string{"opensesame"}, "x«opensesame»x"},
		"a short one, as a word":    {[]string{"shop", "4711"}, "«shop» has a workshop, shops, 47110 and «4711»; login -p«4711»"},
		"settings":                  {[]string{"1", "db", "app", "true", "ERROR", "warning"}, "ERROR: 1 app has no db: true warning"},
		"one line of several":       {[]string{"first line\r\n  second line\n}\n"}, "} at «second line»"},
		"several lines in JSON":     {[]string{"a\nb\nc"}, `{"v":"«a\nb\nc»"}`},
		"several lines":             {[]string{"a\nb\nc"}, "see «a»\n«b»\n«c» here"},
		"the password of a URL":     {[]string{"postgres://app:opensesame@db/x"}, "db refused «opensesame» for app"},
		"a setting of a file":       {[]string{"host: db.internal\npassword: opensesame\n"}, "db.internal refused «opensesame»"},
		"values that overlap":       {[]string{"abcdefgh", "efghijkl"}, "«abcdefghijkl»"},
		"a pattern's own words":     {[]string{"postgres", "password"}, "«postgres»://a:«abc»@db «password»=«abc»"},
		"one that a program cut":    {[]string{long}, "«" + long[:48] + "»..."},
		"wrapped base64":            {[]string{"opensesame12"}, "«b3BlbnNlc2Ft»\n«ZTEy»\ndone"},
		"a tab":                     {[]string{"open\tsesame"}, "«open\tsesame»"},
		"the markers of a PEM file": {[]string{"-----BEGIN CERTIFICATE-----\nc2hvcnQ=\n"}, "no -----BEGIN CERTIFICATE----- in «c2hvcnQ=»"},
	} {
		line, want := expect(c.marked)
		if got := strings.Join(valuesOf(t, c.values...).Message(line), "\n"); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestAValueIsMaskedBeforeAnyCut(t *testing.T) {
	const value = "opensesame"
	long := randomText(rand.New(rand.NewPCG(5, 6)), "abcdefgh ", maxMaskedBytes-6) + "z"
	v := valuesOf(t, value, long, long+long+long)
	for name, lines := range map[string][]string{
		"at the line's bound":       {strings.Repeat(". ", (maxLineBytes-8)/2) + value},
		"at the masking's bound":    {long + " " + value},
		"a value beyond that bound": {long + long + long},
		"in color":                  {"\x1b[1mopen\x1b[0msesame"},
		"before the first line":     append([]string{"ab", "open", "sesame"}, numbered("%d", MaxLines-1)...),
	} {
		got := strings.Join(v.Tail(lines, MaxLogBytes), "\n")
		if strings.ContainsFunc(got, func(r rune) bool { return 'a' <= r && r <= 'z' }) || !strings.Contains(got, masked) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestValuesHaveBoundsAndDoNotPrint(t *testing.T) {
	for name, values := range map[string][]string{
		"bytes": {strings.Repeat("x", MaxValueBytes), "y"}, "lines": {strings.Join(numbered("line %d", maxParts+1), "\n")},
	} {
		if _, ok := NewValues(values); ok {
			t.Errorf("took too many %s", name)
		}
	}
	if got := fmt.Sprintf("%v %+v", valuesOf(t, "opensesame"), valuesOf(t, "opensesame")); strings.Contains(got, "open") {
		t.Errorf("got %s", got)
	}
}

func FuzzValues(f *testing.F) {
	f.Add("opensesame", `a%2`, `\u12\ud83d\`)
	f.Add("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "aaaa%61", "\\141\n'\\''")
	f.Fuzz(func(t *testing.T, value, before, after string) {
		v, ok := NewValues([]string{value})
		if !ok {
			return
		}
		got := v.mask(strings.Split(before+value+after, "\n"))
		value = strings.TrimSpace(value)
		mustGo := len(value) >= minInnerBytes && !strings.Contains(value, "*") && !strings.HasPrefix(value, "-----")
		if mustGo && strings.Contains(strings.Join(got, "\n"), value) || !slices.Equal(Values{}.mask(got), got) {
			t.Errorf("got %q", got)
		}
	})
}

// BenchmarkTail has an ordinary container, and one at every bound whose log has every reading.
func BenchmarkTail(b *testing.B) {
	random := rand.New(rand.NewPCG(7, 8))
	var most []string
	for range maxParts {
		most = append(most, randomText(random, "ab?~ ", MaxValueBytes/maxParts))
	}
	for name, c := range map[string]struct{ values, lines []string }{
		"ordinary": {most[:10], numbered(`{"level":"info","msg":"request %d has failed, and will be tried again"}`, 100)},
		"worst":    {most, numbered("%d"+strings.Repeat(`pass:'\\\\%%2525%%5C ab?~ `, 250), 100)},
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				valuesOf(b, c.values...).Tail(c.lines, MaxLogBytes)
			}
		})
	}
}
