package limits

import (
	"debug/elf"
	"testing"
	"time"

	"github.com/elastic/go-seccomp-bpf/arch"

	"epitaph.dev/epitaph/bpf"
)

var (
	program = bpf.Process{PID: 7, Name: "app"}
	runc    = bpf.Process{PID: 7, Name: "runc:[2:INIT]"}
)

func TestWhichHitExplainsAnExit(t *testing.T) {
	const end = time.Minute
	hit := func(kind bpf.HitKind, by bpf.Process, before time.Duration) bpf.Hit {
		return bpf.Hit{Kind: kind, Process: by, Time: end - before}
	}
	for name, c := range map[string]struct {
		main bpf.Process
		hits []bpf.Hit
		want int // an index, or -1
	}{
		"the last":                       {program, []bpf.Hit{hit(bpf.HitOpenFiles, program, 2), hit(bpf.HitNoSpace, program, 1)}, 1},
		"anything before read-only":      {program, []bpf.Hit{hit(bpf.HitOpenFiles, program, 2), hit(bpf.HitReadOnly, program, 1)}, 0},
		"read-only alone":                {program, []bpf.Hit{hit(bpf.HitReadOnly, program, 1)}, 0},
		"the runtime's read-only write":  {program, []bpf.Hit{hit(bpf.HitReadOnly, runc, 1)}, -1},
		"just recent enough":             {program, []bpf.Hit{hit(bpf.HitNoSpace, program, explainsFor)}, 0},
		"too old":                        {program, []bpf.Hit{hit(bpf.HitNoSpace, program, explainsFor+1)}, -1},
		"a command of no format":         {runc, []bpf.Hit{hit(bpf.HitFormat, runc, 1)}, 0},
		"a script without #! in a shell": {program, []bpf.Hit{hit(bpf.HitFormat, program, 1)}, -1},
	} {
		got, ok := choose(c.hits, bpf.Exit{Process: c.main, Time: end})
		if ok != (c.want >= 0) || ok && got != c.hits[c.want] {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAHitGetsItsNamesAndFigures(t *testing.T) {
	container := Container{ProcessLimit: func() int64 { return 64 }, MountPaths: []string{"/etc/config", "/a/data", "/b/data"}}
	for _, c := range []struct {
		hit            bpf.Hit
		subject, needs string
		limit          int64
	}{
		{bpf.Hit{Kind: bpf.HitOpenFiles, Amount: 1024}, "", "", 1024},
		{bpf.Hit{Kind: bpf.HitProcesses}, "", "", 64},
		{bpf.Hit{Kind: bpf.HitReadOnly}, "/", "", 0},
		{bpf.Hit{Kind: bpf.HitReadOnly, Name: "config"}, "/etc/config", "", 0},
		{bpf.Hit{Kind: bpf.HitReadOnly, Name: "data"}, "data", "", 0},
		{bpf.Hit{Kind: bpf.HitSeccomp, Subject: uint64(arch.X86_64.ID), Amount: 165}, "mount", "", 0},
		{bpf.Hit{Kind: bpf.HitSeccomp, Subject: uint64(arch.X86_64.ID), Amount: 9999}, "number 9999", "", 0},
		{bpf.Hit{Kind: bpf.HitArchitecture, Amount: uint64(elf.EM_AARCH64)}, "", "arm64", 0},
		{bpf.Hit{Kind: bpf.HitInterpreter, Name: "run\x1b", Detail: "/bin/sh\r"}, `run\x1b`, `/bin/sh\x0d`, 0},
	} {
		got := describe(c.hit, bpf.Exit{}, container)
		if got.GetKind() == "" || got.GetSubject() != c.subject || got.GetNeeds() != c.needs || got.GetLimit() != c.limit {
			t.Errorf("%+v: got %v", c.hit, got)
		}
	}
}
