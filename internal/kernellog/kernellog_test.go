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
	expected := Report{
		Panic: true, Message: "Fatal exception", Cause: NullDereference, Function: "widget_poll.isra.0", Module: "widget", Task: "Web Content",
		Release: "6.12.9-amd64", Trace: []string{"widget_read", "vfs_read", "ksys_read"}, Signature: want.Signature,
	}
	if !reflect.DeepEqual(want, expected) || !strings.HasPrefix(want.Signature, "null-dereference/widget_poll/") {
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
		"192.0.2.1: kern:   alert: [2026-03-03T10:00:01.123456789Z]: %s", "[pod/debugger-x/shell] %s", "node-1  | %s",
		"2026-03-03T10:00:01.123456789Z stdout F %s", "2026-03-03T10:00:01.123000+00:00 i-0123456789abcdef0 %s",
		"2026-03-03T10:00:01.123000+00:00 ip-10-0-0-1.ec2.internal-dmesg %s", "/var/log/kern.log:17:Mar  3 10:00:01 host kernel: %s",
		"kern.log:Mar  3 10:00:01 host kernel: %s", "node-1: [  812.000100] %s",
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
		"Kernel panic - not syncing: stack-protector: Kernel stack is corrupted in: smashed+0xc6/0xc6\nRIP: 0010:panic+0x1/0x2":                "true stack-corruption smashed ",
		"Task in /kubepods/a/b killed as a result of limit of /kubepods/a\nmemory: usage 8kB, limit 8kB, failcnt 1":                            "false out-of-memory  ",
		"memory: usage 8kB, limit 8kB, failcnt 1":                                                                                              "false out-of-memory  ",
		"oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),task=sh,pid=7,uid=0":                                                             "false out-of-memory  ",
		"Task in progress killed\nmemory: 8 pages":                                                                                             "false   ",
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
	f.Add(`{"Output": "NVRM: Xid (PCI:0000:01:00): 31, pid=7, name=\u001b, Ch 8\r\nBuffer I/O error on dev sda, block 1\u00`)
	f.Fuzz(func(t *testing.T, log string) {
		r, _ := ReadFile(strings.NewReader(log)) // a refusal is an answer too
		for _, field := range append(r.Trace, r.Message, r.Function, r.Module, r.Task, r.Release, r.Signature, r.Kind, r.Device) {
			if field != text.Escape(field) || len(field) > 1024 {
				t.Errorf("got %q in %+v", field, r)
			}
		}
	})
}

func TestFaultsOfDevices(t *testing.T) {
	for log, want := range map[string]string{
		"NVRM: Xid (PCI:0000:3b:00): 48, pid=4242, name=python3, An uncorrectable double bit error":    "gpu-fault/xid-48 0000:3b:00 python3 4242",
		"NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.": "gpu-fault/xid-79 0000:3b:00  0",
		"NVRM: Xid (0000:03:00): 13, Graphics Exception":                                               "gpu-fault/xid-13 0000:03:00  0",
		"NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.":                                          "gpu-fault/off-the-bus 0000:3b:00.0  0",
		"nvidia-nvswitch3: SXid (PCI:0000:07:00.0): 20034, Fatal, Link 30 LTSSM Fault Up":              "gpu-fault/sxid-20034 nvidia-nvswitch3  0",
		"amdgpu 0000:c1:00.0: amdgpu: GPU reset begin!":                                                "gpu-fault/reset 0000:c1:00.0  0",
		"I/O error, dev vdb, sector 8 op 0x1:(WRITE) flags 0x800":                                      "io-error/failed vdb  0",
		"blk_update_request: critical medium error, dev sda, sector 1\nEXT4-fs error (device sda1): x": "io-error/failed sda  0",
		"Buffer I/O error on dev dm-3, logical block 0, lost async page write":                         "io-error/failed dm-3  0",
		"nvme nvme1: I/O tag 5 (0005) opcode 0x1 (I/O Cmd) QID 2 timeout, aborting req_op:WRITE(1)":    "io-error/timeout nvme1  0",
		"sd 2:0:0:0: [sdb] tag#1 timing out command, waited 180s":                                      "io-error/timeout sdb  0",
		"nf_conntrack: nf_conntrack: table full in netns 4026532315, dropping packet":                  "conntrack-full/dropping   0",
		"EDAC MC0: 1 CE memory read error on DIMM_A1\nEDAC MC1: 1 UE memory read error on DIMM_B1":     "machine-check/memory MC1  0",
		"Memory failure: 0x1f8: Sending SIGBUS to a:b:77 due to hardware memory corruption":            "machine-check/memory  a:b 77",

		"I/O error, dev fd0, sector 0 op 0x0:(READ)\nBuffer I/O error on dev sr0, logical block 0":        "/   0",
		"NVRM: loading NVIDIA UNIX x86_64 Kernel Module\nnvme nvme0: Shutdown timeout set to 8 seconds":   "/   0",
		"EDAC MC0: Giving out device to module\nnf_conntrack: default automatic helper assignment is off": "/   0",
		"12,1,2,-;NVRM: Xid (PCI:0000:3b:00): 79, from a process":                                         "/   0",
	} {
		r := Of(log)
		got := fmt.Sprintf("%s/%s %s %s %d", r.Cause, r.Kind, r.Device, r.Task, r.PID)
		if got != want || r.Cause != "" && !strings.HasPrefix(r.Signature, string(r.Cause)+"/"+r.Kind+"/") {
			t.Errorf("%q: got %q and %s, want %q", log, got, r.Signature, want)
		}
	}
	if Of("I/O error, dev sda, sector 1").Signature != Of("I/O error, dev vdb, sector 2").Signature {
		t.Error("the device is part of the signature")
	}
}

func TestAPodCannotForgeAFaultByItsNames(t *testing.T) {
	for process, file := range map[string]string{
		"NVRM: Xid (3":    "): 48, pid=7,",
		"NVRM: a":         "fallen off the bus",
		"amdgpu 0: a":     "GPU reset begin",
		"MCE: Killing a":  "a:7 due to hardware memory corruption",
		"sd 0: [sda] a":   "timing out command",
		"EDAC MC0: 1 UE ": "a",
	} {
		line := process + "[42]: segfault at 0 ip 0000000000401000 sp 00007ffc0 error 6 in " + file + "[400000+1000]"
		if report, found := FaultIn(line); found {
			t.Errorf("%q gives %+v", line, report)
		}
	}
}

func TestAFaultDoesNotInterruptAnOops(t *testing.T) {
	interrupted := strings.Replace(x86Oops, " vfs_read", "nf_conntrack: table full, dropping packet\n vfs_read", 1)
	if got := Of(interrupted); !reflect.DeepEqual(got, Of(x86Oops)) {
		t.Errorf("got %+v", got)
	}
}

func TestALogThatBeginsWithinAnOops(t *testing.T) {
	const rest = "[5.000000] RIP: 0010:cut+0x1/0x2 [m]\n[5.000000] Call Trace:\n[5.000000]  caller+0x1/0x2\n[5.000000] ---[ end trace 0 ]---\n"
	for log, want := range map[string]string{
		rest + "[5.100000] Kernel panic - not syncing: Fatal exception":       "oops cut [caller]",
		rest + "[900.000000] Kernel panic - not syncing: Fatal exception":     "oops  []",
		rest + "[5.100000] Kernel panic - not syncing: sysrq triggered crash": "sysrq  []",
		rest: "  []", // it may as well be the rest of a warning
	} {
		r := Of(log)
		if got := fmt.Sprint(r.Cause, " ", r.Function, " ", r.Trace); got != want {
			t.Errorf("%q: got %q, want %q", log, got, want)
		}
	}
}
