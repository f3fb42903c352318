package kernellog

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"epitaph.dev/epitaph/internal/text"
)

const x86Oops = `WARNING: CPU: 1 PID: 7 at net/core/dev.c:10 earlier+0x1/0x2
---[ end trace 0000000000000000 ]---
BUG: kernel NULL pointer dereference, address: 0000000000000008
Oops: Oops: 0000 [#1] PREEMPT SMP NOPTI
CPU: 3 UID: 0 PID: 4242 Comm: Web Content Kdump: loaded Tainted: G        W  OE      6.12.9-amd64 #1
RIP: 0010:widget_poll.isra.0+0x1c/0x90 [widget]
Call Trace:
 <TASK>
 ? __die+0x23/0x70
 widget_read+0x40/0x100 [widget]
 vfs_read+0xa5/0x310
 ksys_read+0x6d/0xf0
RIP: 0033:0x7f0e1c2d3e4f
---[ end trace 0000000000000000 ]---
general protection fault: 0000 [#2] SMP
RIP: 0010:later+0x1/0x2
Kernel panic - not syncing: Fatal exception
Kernel Offset: disabled
---[ end Kernel panic - not syncing: Fatal exception ]---
`

func TestEveryPrefixGivesTheSameReport(t *testing.T) {
	want := Of(x86Oops)
	if !reflect.DeepEqual(want, Report{true, "Fatal exception", NullDereference, "widget_poll.isra.0", "widget", "Web Content", "6.12.9-amd64",
		[]string{
			"widget_read", "vfs_read", "ksys_read",
		}, want.Signature}) || !strings.HasPrefix(want.Signature, "null-dereference/widget_poll/") {
		t.Fatalf("got %+v", want)
	}
	for _, format := range []string{
		"[  812.000100] %s", "[  812.000100][ T4242] %s\r", "<4>[812.000100] %s", "<0>%s", "kern  :warn  : [  812.000100] %s",
		"[Tue Mar  3 10:00:01 2026] %s",
		"Mar  3 10:00:01 host kernel: %s", "Mar 03 10:00:01 host kernel: [  812.000100] %s",
		"2026-03-03T10:00:01.123456+00:00 host kernel: %s",
		"Tue 2026-03-03 10:00:01 UTC host kernel: %s", "[  812.000100] host kernel: %s", "kernel: %s", "Mar  3 10:00:01 192.0.2.1 %s",
		"2026-03-03T10:00:01,123456+00:00 %s",
		"4,77,812000100,-;%s\n SUBSYSTEM=pci", "6.12.9,0,77,812000100,-,caller=T1;%s", "host login: \x1b[0m[  812.000100] %s",
		"> [  812.000100] %s",
	} {
		var log strings.Builder
		for l := range strings.Lines(x86Oops) {
			fmt.Fprintf(&log, format+"\n", strings.TrimSuffix(l, "\n"))
		}
		if got := Of(log.String()); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v", format, got)
		}
	}
}

func TestWhatALogSays(t *testing.T) {
	for log, want := range map[string]string{
		"": "false   ",
		"usb 1-1: new device\n8,1,2,-;Kernel panic - not syncing: from a process\nMar  3 10:00:01 h app[7]: Kernel panic - not syncing: x":     "false   ",
		"0,5,9,-,ncfrag=0/40;Kernel panic - not syn\n0,5,9,-,ncfrag=22/40;cing: Hard LOCKUP":                                                   "true hard-lockup  ",
		"[1.000000] BUG: unable to handle kernel paging request at ff\n[1.000001] RIP: 0010:[<ffff1>]\n [<ffff1>] old+0x1/0x2":                 "false page-fault old ",
		"Internal error: Oops - BUG: 00000000f2000800 [#1] SMP\npc : arm+0x4/0x8 [m]\nKernel panic - not syncing: Oops - BUG: Fatal exception": "true oops arm ",
		"kernel BUG at fs/x.c:1!\ninvalid opcode: 0000 [#1] SMP\nPC is at old_arm+0x4/0x8":                                                     "false bug old_arm ",
		"watchdog: BUG: soft lockup - CPU#2 stuck for 23s! [runc:[2:INIT]:99]\nRIP: 0010:spin+0x1/0x2":                                         "false soft-lockup spin runc:[2:INIT]",
		"INFO: task jbd2/sda1-8:301 blocked for more than 120 seconds.\nKernel panic - not syncing: hung_task: blocked tasks":                  "true hung-task  jbd2/sda1-8",
		"WARNING: mm/slub.c:12 at kfree+0x1/0x2, CPU#3: cat/77":                                                                                "false warning kfree cat",
		"mce: [Hardware Error]: CPU 3: Machine Check Exception: 5 Bank 4\nKernel panic - not syncing: Fatal machine check":                     "true machine-check  ",
		"XFS (sda1): Corruption of in-memory data detected.  Shutting down filesystem":                                                         "false filesystem-error  ",
		"[5.000000] Oops: 0002 [#1]\n[5.000000] RIP: 0010:long_ago+0x1/0x2\n[900.000000] Kernel panic - not syncing: Attempted to kill init!":  "true init-died  ",
		"Kernel panic - not syncing: sysrq triggered crash\nRIP: 0033:write+0x1/0x2\nWARNING: CPU: 0 PID: 1 at a.c:1 after+0x1/0x2":            "true sysrq  ",
		"x\rKernel\u00a0panic \u2013 not syncing: RCU Stall\rpc : stuck+0x1/0x2":                                                               "true rcu-stall stuck ",
		"[1.000000] Kernel panic - not syncing: by a process\n[9.000000] Kernel panic - not syncing: Hard LOCKUP":                              "true hard-lockup  ",
		"---[ end Kernel panic - not syncing: System is deadlocked on memory ]---":                                                             "true out-of-memory  ",
	} {
		r := Of(log)
		if got := fmt.Sprint(r.Panic, " ", r.Cause, " ", r.Function, " ", r.Task); got != want {
			t.Errorf("%q: got %q, want %q", log, got, want)
		}
	}
}

func TestASignatureFollowsTheBug(t *testing.T) {
	elsewhere := strings.NewReplacer("0x1c/0x90", "0x2f/0xa0", ".isra.0", ".cold", "Web Content", "java", "6.12.9", "6.12.30", "CPU: 3",
		"CPU: 0").Replace(x86Oops)
	beforeThePanic, _, _ := strings.Cut(x86Oops, "Kernel panic")
	want := Of(x86Oops).Signature
	if Of(elsewhere).Signature != want || Of(beforeThePanic).Signature != want {
		t.Error("the same bug has another signature")
	}
	if Of(strings.ReplaceAll(x86Oops, "widget_read", "widget_ioctl")).Signature == want {
		t.Error("another bug has the same signature")
	}
}

func TestDamageNeverBreaksTheReader(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		log := []byte(x86Oops + strings.Repeat("x", random.IntN(3*maxLineBytes)))
		for range 20 {
			log[random.IntN(len(x86Oops))] = byte(random.Uint32())
		}
		if got := fmt.Sprint(Of(string(log))); !utf8.ValidString(got) || strings.ContainsAny(got, "\x1b\n") {
			t.Fatalf("got %q", got)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add("[ 1.5] BUG: kernel NULL pointer dereference, address: 0\nRIP: 0010:f+0x1/0x2 [m]\nCall Trace:\n g+0x1/0x2\nKernel panic - not syncing: Fatal exception\n")
	f.Add("0,5,9,-,ncfrag=0/40;Kernel panic - not \n0,5,9,-,ncfrag=19/40;syncing: \x1b[2J\xff\r")
	f.Add("Dec 25 10:00:00 n kernel: watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [\x07:1]\nCPU: 0 PID: 1 Comm: \x9b Not tainted 6.1.0 #1\npc : f+0x0/0x4\n")
	f.Fuzz(func(t *testing.T, log string) {
		r, _ := Read(strings.NewReader(log)) // a refusal is an answer too
		for _, field := range append(r.Trace, r.Message, r.Function, r.Module, r.Task, r.Release, r.Signature) {
			if field != text.Escape(field) || len(field) > 1024 {
				t.Errorf("got %q in %+v", field, r)
			}
		}
	})
}
