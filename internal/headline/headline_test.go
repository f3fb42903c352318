package headline

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// linesOf takes a line such as "+5s" for a pause.
func linesOf(output string) (lines []Line) {
	var at time.Time
	for line := range strings.SplitSeq(output, "\n") {
		if pause, err := time.ParseDuration(line); err == nil && line[0] == '+' {
			at = at.Add(pause)
		} else {
			lines = append(lines, Line{at, line})
		}
	}
	return lines
}

// explain returns the class and the headline, and the fingerprint.
func explain(output string) (found, fingerprint string) {
	lines := linesOf(output)
	f := Find(lines)
	if f == nil {
		return "", ""
	}
	frame := ""
	if f.Frame >= 0 {
		frame = lines[f.Frame].Text
	}
	return f.Class + ": " + Of(lines[f.Error].Text, frame), Fingerprint(lines[f.Error].Text, frame)
}

func traceback(prefix, file, exception string) string {
	text := "Traceback (most recent call last):\n  File \"" + file + "\", line 7, in load\n    fetch()\n" +
		"  File \"/venv/lib/python3.12/site-packages/kit.py\", line 1, in fetch\n" + exception
	return prefix + strings.ReplaceAll(text, "\n", "\n"+prefix) + "\n"
}

const (
	handling = "\nDuring handling of the above exception, another exception occurred:\n\n"
	ownLine  = ` [File "etl.py", line 7, in load]`
)

var outputs = map[string]struct{ output, want string }{
	"the first of a chain": {
		traceback("", "etl.py", "KeyError: 'a'") + handling + traceback("", "main.py", "app.Failure: no"),
		"UnhandledException: KeyError: 'a'" + ownLine,
	},
	"a cache's miss before the real error": {
		traceback("", "cache.py", "KeyError: 'a'") + handling + traceback("", "etl.py", "TimeoutError: timed out"),
		"Timeout: TimeoutError: timed out" + ownLine,
	},
	"two that are not chained": {
		traceback("", "a.py", "TimeoutError") + "retrying\n" + traceback("", "etl.py", "ValueError: x"), "UnhandledException: ValueError: x" + ownLine,
	},
	"another stream within a traceback": {
		strings.Replace(traceback("", "etl.py", "ValueError: x"), "    fetch()", "step 9 done", 1), "UnhandledException: ValueError: x" + ownLine,
	},
	"a worker above its launcher": {
		traceback("[rank3]: ", "etl.py", "torch.OutOfMemoryError: CUDA out of memory.") + "+25s\nE1231 api.py:869] failed (exitcode: 1)\n+10s\n" +
			traceback("", "run.py", "errors.ChildFailedError:") + "Root Cause (first observed failure):\n  exitcode  : 1",
		"GPUMemoryExhausted: torch.OutOfMemoryError: CUDA out of memory." + ownLine,
	},
	"a launcher alone": {"Error: exit status 3", "Other: Error: exit status 3"},
	".NET's inner exception": {
		"Unhandled exception. System.Net.Http.HttpRequestException: failed\n ---> System.Net.Sockets.SocketException (111): Connection refused\n" +
			"   at System.Net.Sockets.Socket.Connect()\n   --- End of inner exception stack trace ---\n   at Shop.Program.Main() in /src/Program.cs:line 9",
		"ConnectionRefused: System.Net.Sockets.SocketException (111): Connection refused [at Shop.Program.Main() in /src/Program.cs:line 9]",
	},
	"a flag above its usage": {
		"flag provided but not defined: -x\nUsage of a:\n" + strings.Repeat("  -timeout duration\n    \terror: timed out after this\n", 40),
		"BadFlag: flag provided but not defined: -x",
	},
	"JSON before the shutdown's chatter": {
		`{"level":"error","ts":1.7e9,"msg":"sync \"a\"","error":"x509: unknown authority"}` + "\n+20s\n" + `{"level":"error","msg":"context canceled"}` + "\n" +
			`{"level":"info","msg":"bye: connection refused"}`,
		`TLS: sync "a": x509: unknown authority`,
	},
	"pino": {`{"level":60,"msg":"listen EADDRINUSE"}`, "AddressInUse: listen EADDRINUSE"},
	"logfmt": {
		`time=12:00 level=fatal msg="no luck"` + "\n+20s\nlevel=info msg=flushed", "Other: no luck",
	},
	"klog":                   {"F1231 12:00:00.000000       1 main.go:9] leaderelection lost", "LostLeadership: leaderelection lost"},
	"a trace and its sequel": {traceback("", "etl.py", "ValueError: x") + "+2s\nERROR job failed", "UnhandledException: ValueError: x" + ownLine},
	"an error after a trace that was handled": {
		traceback("", "etl.py", "ValueError: x") + "+9s\n\x1b[31mERROR\x1b[0m password authentication failed", "CredentialsRefused: ERROR password authentication failed",
	},
	"a tool":       {"cat: can't open 'a': Permission denied\nbye", "PermissionDenied: cat: can't open 'a': Permission denied"},
	"a loader":     {"a: error while loading shared libraries: libx.so: No such file or directory", "LibraryNotFound: a: error while loading shared libraries: libx.so: No such file or directory"},
	"BusyBox":      {"sh: jq: not found", "CommandNotFound: sh: jq: not found"},
	"a JVM's exit": {"Terminating due to java.lang.OutOfMemoryError: Java heap space", "HeapExhausted: Terminating due to java.lang.OutOfMemoryError: Java heap space"},
	"no heap":      {"java.lang.OutOfMemoryError: Metaspace", "MemoryRefused: java.lang.OutOfMemoryError: Metaspace"},

	"a trace long before":       {"panic: recovered\n+1m\nfine", ""},
	"an error that it outlived": {"ERROR timed out\n+15s\nfine", ""},
	"a warning":                 {"WARN retrying: connection refused\nW1231 a.go:1] error: timed out", ""},
	"an access log":             {`10.0.0.1 "GET /a" 401 Unauthorized`, ""},
	"a complaint and more work": {"curl: (7) Connection refused\n" + strings.Repeat("fine\n", 9), ""},
	"a count of errors":         {"processed 9 rows, errors: 0", ""},
	"nothing":                   {"", ""},
}

func TestTheLineThatSaysWhy(t *testing.T) {
	for name, c := range outputs {
		if got, _ := explain(c.output); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestEveryClassButTheFallbacksHasPhrases(t *testing.T) {
	found := []string{api.ClassUnhandledException, api.ClassOther, api.ClassNoOutput}
	for _, known := range classes {
		found = append(found, known.class)
		for _, phrase := range known.phrases {
			if class, _ := classOf(phrase); class != known.class {
				t.Errorf("%q gets the class %q", phrase, class)
			}
		}
	}
	slices.Sort(found)
	if !slices.Equal(slices.Compact(found), slices.Sorted(slices.Values(api.Classes))) {
		t.Errorf("got %q", found)
	}
}

func TestAFingerprintIgnoresWhatVaries(t *testing.T) {
	fingerprintOf := func(format string, args ...any) string {
		_, fingerprint := explain(fmt.Sprintf(format, args...))
		return fingerprint
	}
	const failure = `%s ERROR [%s] order %q: dial tcp %s: %s`
	one := fingerprintOf(failure, "Mon Jan 4 12:00:01", "shop-xkcdq", "apples", "10.0.0.1:80", "connection refused")
	same := fingerprintOf(failure, "Tue Feb 9 03:10:59", "shop-7b9zz", "pears", "[fd00::a]:80", "connection refused")
	other := fingerprintOf(failure, "Mon Jan 4 12:00:01", "shop-xkcdq", "apples", "10.0.0.1:80", "i/o timeout")
	if len(one) != 8 || one != same || one == other {
		t.Errorf("got %s, %s and %s", one, same, other)
	}
	if fingerprintOf("%s", traceback("", "a.py", "KeyError: 1")) == fingerprintOf("%s", traceback("", "b.py", "KeyError: 1")) {
		t.Error("two places have one fingerprint")
	}
}

func FuzzFind(f *testing.F) {
	for _, c := range outputs {
		f.Add(c.output)
	}
	f.Add("\tat a\nthread 'main' panicked at a:")
	f.Fuzz(func(t *testing.T, output string) {
		lines := linesOf(output)
		found := Find(lines)
		if found == nil {
			return
		}
		inOrder := slices.IsSorted([]int{0, found.First, found.Error, found.Last, len(lines) - 1}) && found.Frame <= found.Last
		if !inOrder || !slices.Contains(api.Classes, found.Class) || len(Of(output, output)) > MaxBytes {
			t.Errorf("got %+v", found)
		}
	})
}
