//go:build lab

// Package nested tests a node that is itself a container, as kind's are. node1 has Linux 7, containerd 2 and two CPUs.
package nested

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

func TestNothingIsArmedInTheSharedKernel(t *testing.T) {
	for _, source := range []string{"netconsole", "lastgasp"} {
		lab.AwaitSource(t, "node1", source, "unsupported", "this node is a container")
	}
	if armed := lab.SSH(t, "node1", "grep netconsole /proc/modules; pgrep -f ^/epitaph-last-gasp; true"); armed != "" {
		t.Errorf("got %s", armed)
	}
}

func TestPodsGetTheirVerdicts(t *testing.T) {
	lab.AwaitSource(t, "node1", "exits", "ok", "")
	lab.Create(t, lab.NewPod("crashes", "node1", lab.Overflow))
	lab.AwaitVerdict(t, "crashes", api.Crashed, "kernel", api.RetryableUnknown, "SIGSEGV")
}

func TestAPodWithAUserNamespace(t *testing.T) {
	pod := lab.NewPod("mapped", "node1", "dd if=/dev/zero of=/tmp/f bs=1M count=9; until [ -e /tmp/end ]; do sleep 1; done; "+lab.Overflow)
	pod.Spec.HostUsers = new(false)
	lab.Create(t, pod)
	lab.AwaitPod(t, "mapped", lab.InPhase(corev1.PodRunning))
	lab.Eventually(t, func() error {
		table, _ := lab.Try(nil, lab.Repo+"/bin/kubectl-epitaph", "disk", "node1", "--aggregator="+lab.HostIP+":9470")
		for line := range strings.Lines(table) {
			if strings.Contains(line, "mapped") && strings.Contains(line, " 9") {
				return nil
			}
		}
		return lab.Unless(false, "its layer is not counted:\n%s", table)
	})
	t.Log(lab.SSH(t, "node1", "grep -o 'lowerdir[^,]*' /proc/$(pidof kubelet)/mountinfo"))
	_, _ = lab.Try(nil, "kubectl", "exec", "mapped", "--", "touch", "/tmp/end") // which may die with the container
	lab.AwaitVerdict(t, "mapped", api.Crashed, "kernel", api.RetryableUnknown, "SIGSEGV")
}
