package lastwords

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"epitaph.dev/epitaph/internal/text"
)

func numbered(format string, count int) (lines []string) {
	for i := range count {
		lines = append(lines, fmt.Sprintf(format, i))
	}
	return lines
}

func TestTailKeepsTheHeadOfATraceAndTheEnd(t *testing.T) {
	wide := strings.Repeat("x ", 150)
	for name, trace := range map[string][]string{
		"Go":             slices.Concat([]string{"panic: boom", "goroutine 1 [running]:"}, numbered("main.f%d()", 200)),
		"Python":         slices.Concat([]string{"Traceback (most recent call last):"}, numbered(`  File "a.py", line %d`, 60), []string{"KeyError: 1"}),
		"Java's logger":  slices.Concat([]string{"java.io.IOException: no"}, numbered("\tat a.B.c(B.java:%d)", 30), []string{"Caused by: x", "\tat y"}),
		"short but wide": slices.Concat([]string{"panic: boom"}, numbered(wide+"%d", 12)),
		"long and wide":  slices.Concat([]string{"panic: boom"}, numbered(wide+"%d", 40)),
	} {
		lines := slices.Concat(numbered("request %d", 50), trace)
		got := Tail(lines, TraceStart(lines), MaxLogBytes)
		last := strings.ReplaceAll(trace[len(trace)-1], "\t", "    ")
		if got[0] != trace[0] || got[len(got)-1] != last || !slices.Contains(got, gap) || len(got) > MaxLines || size(got) > MaxLogBytes {
			t.Errorf("%s: got %q", name, got)
		}
	}
	plain := numbered("request %d", 50)
	if got := Tail(plain, TraceStart(plain), MaxLogBytes); !slices.Equal(got, plain[30:]) {
		t.Errorf("got %q", got)
	}
}

func TestMessageStaysText(t *testing.T) {
	want := []string{"red", "100%", `\x1b]0;t\x07\xff`}
	if got := Message("\x1b[31mred\x1b[0m\r\n1%\r100%\n\x1b]0;t\a\xff\n"); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func FuzzMessage(f *testing.F) {
	f.Add("panic: x\n" + strings.Repeat("\tat \xff password=1\n", 40))
	f.Add("a\n\npanic: " + strings.Repeat("<", 3000) + "\nb\nc\nd\ne")
	f.Fuzz(func(t *testing.T, message string) {
		lines := Message(message)
		if joined := strings.Join(lines, ""); len(lines) > MaxLines || size(lines) > MessageBytes || joined != text.Escape(joined) {
			t.Errorf("got %q", lines)
		}
	})
}
