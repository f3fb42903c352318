package kernellog

import "testing"

func FuzzKeywordsHideNoMatch(f *testing.F) {
	for _, seed := range []string{
		"hard lockup", "Out of memory: Killed process", "sh invoked oom-killer: ", "WARNING: at x", "Oops: 0002 [#1]", "BTRFS error",
		"I/O error, dev sda,", "kernel: x", "Not tainted 6.1", "> x", "i-0123456789\t", "Jan  1 00:00:00 host ", "CPU 1: stopping",
	} {
		f.Add(seed)
	}
	all := []expression{unfinished, panicLine, recordHeader, kernelTag, syslogHost, toolPrefix, decoration, location, release, ending}
	for _, p := range append(headings, panics...) {
		all = append(all, p.expression)
	}
	for _, fault := range faults {
		all = append(all, fault.expression)
	}
	f.Fuzz(func(t *testing.T, s string) {
		for _, e := range all {
			if e.matches(s) != e.regexp.MatchString(s) {
				t.Errorf("%q hide the match of %s", e.keywords, e.regexp)
			}
		}
	})
}
