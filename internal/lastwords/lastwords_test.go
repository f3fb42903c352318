package lastwords

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"epitaph.dev/epitaph/internal/headline"
	"epitaph.dev/epitaph/internal/text"
)

func numbered(format string, count int) (lines []string) {
	for i := range count {
		lines = append(lines, fmt.Sprintf(format, i))
	}
	return lines
}

func excerptOf(lines []string) []string {
	untimed := make([]headline.Line, len(lines))
	for i, line := range lines {
		untimed[i].Text = line
	}
	kept, _ := Values{}.Excerpt(lines, headline.Find(untimed), MaxLogBytes)
	return kept
}

func TestAnExcerptKeepsTheErrorAndTheEnd(t *testing.T) {
	wide := strings.Repeat("x ", 150)
	python := slices.Concat([]string{"Traceback (most recent call last):"}, numbered(`  File "a.py", line %d`, 60))
	const chained = "The above exception was the direct cause of the following exception:"
	for want, trace := range map[string][]string{
		"panic: boom":           slices.Concat([]string{"panic: boom", "goroutine 1 [running]:"}, numbered("main.f%d()", 200)),
		"KeyError: 1":           slices.Concat(python, []string{"KeyError: 1", chained}, python, []string{"RuntimeError: no"}),
		"Caused by: x":          slices.Concat([]string{"java.io.IOException: no", "\tat y", "Caused by: x"}, numbered("\tat a.B.c(B.java:%d)", 30)),
		"unknown flag: --x":     slices.Concat([]string{"unknown flag: --x", "Usage:"}, numbered("  --option-%d", 70)),
		"panic: short but wide": slices.Concat([]string{"panic: short but wide"}, numbered(wide+"%d", 12)),
	} {
		got := excerptOf(slices.Concat(numbered("request %d", 50), trace))
		last := strings.ReplaceAll(trace[len(trace)-1], "\t", "    ")
		if got[0] != trace[0] || !slices.Contains(got, want) || got[len(got)-1] != last || !slices.Contains(got, gap) {
			t.Errorf("%s: got %q", want, got)
		}
		if len(got) > MaxLines || size(got) > MaxLogBytes || !slices.Equal(Tail(got, MaxLogBytes), got) {
			t.Errorf("%s: %q is beyond its bounds", want, got)
		}
	}
	plain := numbered("request %d", 50)
	if got := excerptOf(plain); !slices.Equal(got, plain[30:]) {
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
