package kernellog

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
)

func quoted(s string) string {
	encoded, _ := json.Marshal(s)
	return string(encoded)
}

// entries puts each line into a format, as a JSON string.
func entries(format string) string {
	var all strings.Builder
	for l := range strings.Lines(x86Oops) {
		fmt.Fprintf(&all, format, quoted(strings.TrimSuffix(l, "\n")))
	}
	return all.String()
}

func TestEveryWrappingGivesTheSameReport(t *testing.T) {
	console := quoted(strings.ReplaceAll(x86Oops, "\n", "\r\n"))
	for name, file := range map[string]string{
		"EC2":              "{\n  \"InstanceId\": \"i-0123456789abcdef0\",\n  \"Output\": " + console + ",\n  \"Timestamp\": \"2026-03-03\"\n}\n",
		"EC2's API":        `{"Output":"` + base64.StdEncoding.EncodeToString([]byte(x86Oops)) + `"}`,
		"EC2 as text":      "i-0123456789abcdef0\t" + x86Oops,
		"one string":       console,
		"cut off":          `{"contents": ` + strings.TrimSuffix(console, `\r\n"`) + `\u00`,
		"the journal":      entries(`{"__CURSOR":"s=1","_TRANSPORT":"kernel","PRIORITY":"4","MESSAGE":%s}` + "\n"),
		"CloudWatch":       `{"events":[` + entries(`{"timestamp":1,"message":%s},`) + `{}]}`,
		"an array":         "[\n" + entries("  %s,\n") + "]",
		"escaped":          strings.ReplaceAll(x86Oops, "\n", `\r\n`),
		"rsyslog":          "Mar  3 10:00:01 192.0.2.1 " + strings.ReplaceAll(x86Oops, "\n", "#012"),
		"cat -v":           strings.ReplaceAll(x86Oops, "\n", "^M\n"),
		"a long line":      strings.Repeat("x", 1<<20) + "\n" + x86Oops,
		"a console's NULs": strings.Repeat("\x00\xff", 9000) + "\n" + x86Oops,
	} {
		if got, err := ReadFile(strings.NewReader(file)); err != nil || !reflect.DeepEqual(got, Of(x86Oops)) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestFilesWithoutAReport(t *testing.T) {
	noise := make([]byte, 4096)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for file, want := range map[string]error{
		"":                           ErrEmpty,
		" \r\n\x00\x00\n":            ErrEmpty,
		string(noise):                ErrNoText,
		"usb 1-1: 新しい\x1b[0m device": nil,
		`{"_TRANSPORT":"syslog","MESSAGE":"Kernel panic - not syncing: from a process"}`: nil,
	} {
		if got, err := ReadFile(strings.NewReader(file)); got.Cause != "" || !errors.Is(err, want) {
			t.Errorf("%.40q: got %+v and %v, want %v", file, got, err, want)
		}
	}
}

func TestAnErrorKeepsWhatCameBefore(t *testing.T) {
	got, err := ReadFile(io.MultiReader(strings.NewReader(x86Oops), iotest.ErrReader(io.ErrUnexpectedEOF)))
	if !got.Panic || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %+v, %v", got, err)
	}
}
