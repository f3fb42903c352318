//go:build lab

package verdicts

import (
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

func withRuntimes(p *corev1.Pod) { p.Spec.Containers[0].Image = lab.RuntimesImage }

// runs is a scenario in which a real runtime is process 1. Its program is in /work.
func runs(name, command string, code api.ReasonCode, reason, answer string, changes ...change) scenario {
	return scenario{name, "node1", func(t *testing.T, s scene) {
		pod := s.create(t, "cd /work; exec "+command, append(changes, withRuntimes, hostFolder("/opt/programs"))...)
		lab.AwaitRecord(t, pod, code, api.FaultWorkload, reason)
		awaitWhy(t, answer, pod.Name)
	}}
}

func loadRuntimes(t *testing.T) {
	built := t.TempDir()
	lab.Check(t, os.CopyFS(built, os.DirFS(lab.Repo+"/internal/headline/testdata")))
	lab.Run(t, "javac", "--release", "17", built+"/Fail.java")
	lab.SSH(t, "node1", "mkdir -p /opt/programs")
	for _, name := range []string{"fail.py", "fail.js", "Fail.class"} {
		lab.Upload(t, "node1", built+"/"+name, "/opt/programs/"+name)
	}
}

var runtimeScenarios = []scenario{
	runs("python-chain", "python3 fail.py chain", api.ApplicationError, `127\.0\.0\.1:1 was refused`, `\n  ConnectionRefusedError: .* in fetch\]\n`),
	runs("python-read-only", "python3 fail.py lookup", api.ApplicationError, `an exception or a panic`, `To change: Fix or handle`, readOnlyRoot),
	runs("jvm-heap", "java -Xshare:off -Xint -XX:+UseSerialGC Fail heap", api.ApplicationError, `heap.* limit of 256 MiB`, `-Xmx192m`, limit("memory", "256Mi")),
	runs("jvm-limit", "java -Xshare:off -Xint -Xmx1g Fail heap", api.ContainerOOM, `set to 1 GiB, which that limit cannot hold`, `-Xmx96m`, limit("memory", "128Mi")),
	runs("node-heap", "node --max-old-space-size=32 fail.js heap", api.Crashed, `heap.* 32 MiB`, `--max-old-space-size=192`, limit("memory", "256Mi")),
}

// loopVolume makes a filesystem of its own for a pod on node1.
func loopVolume(t *testing.T, folder string) change {
	lab.SSH(t, "node1", "modprobe loop; mkdir -p "+folder+"; cd "+folder+"; truncate -s 64M $PWD.img; mkfs.ext4 -q $PWD.img; mount -o loop $PWD.img $PWD")
	return hostFolder(folder)
}

var stallScenarios = []scenario{
	{"frozen-volume", "node1", func(t *testing.T, s scene) {
		server := s.also("server").create(t, "exec httpd -f -p 8080")
		volume := loopVolume(t, "/mnt/frozen")
		pod := s.start(t, "touch /tmp/up; until [ -e /tmp/go ]; do sleep 1; done; exec touch /work/f", volume)
		onNode(t, pod.Name, "fsfreeze -f /mnt/frozen; touch /proc/$pid/root/tmp/go")
		t.Cleanup(func() { lab.SSH(t, s.node, "fsfreeze -u /mnt/frozen") })
		lab.AwaitEvent(t, pod.Name, "Stalled")
		remove(t, "pod", pod.Name)
		awaitWhy(t, `is terminating, and its grace period ended .*\n.*"touch" is waiting for a filesystem.*, in a sleep that no signal interrupts`, pod.Name)
		awaitWhy(t, `has been idle for .* listens on port 8080\.`, server.Name)
		if events := lab.OurEvents(t, server.Name); slices.Contains(events, "Stalled") {
			t.Errorf("an idle server has raised %q", events)
		}
	}},
	{"thrashing", "node1", func(t *testing.T, s scene) {
		const program = `import mmap, os, random
os.system("dd if=/dev/urandom of=/tmp/f bs=1M count=1; for i in $(seq 96); do cat /tmp/f; sync; done > /tmp/data")
data = mmap.mmap(os.open("/tmp/data", os.O_RDONLY), 0, prot=mmap.PROT_READ)
while True: data[random.randrange(len(data))]`
		pod := s.create(t, "exec python3 -c '"+program+"'", withRuntimes, limit("memory", "48Mi"))
		awaitWhy(t, `has been thrashing at its memory limit`, pod.Name)
	}},
}
