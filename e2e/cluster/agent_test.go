//go:build lab

package cluster

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func testSources(t *testing.T, _ *lab.Watcher) {
	for _, node := range []string{"node1", "node2"} {
		for _, source := range []string{"exits", "disk", "layers", "filesystems", "signals", "thresholds", "pods", "endpoints", "spool", "uplink", "kmsg", "lastboot"} {
			lab.AwaitSource(t, node, source, "ok", "")
		}
	}
	lab.AwaitSource(t, "node1", "netconsole", "ok", "to "+aggregatorIP+":6666 through 52:54:00:77:00:02; proof by userdata")
	lab.AwaitSource(t, "node2", "netconsole", "unsupported", "the only aggregator runs on this node")

	lab.AwaitSource(t, "node1", "lastgasp", "ok", "netconsole suffices")

	pods, err := lab.Debug[[]struct{ Name string }]("node1", "pods")
	if err != nil || len(pods) != 1 || !strings.HasPrefix(pods[0].Name, "epitaph-agent-") {
		t.Errorf("node1's pods are %v: %v", pods, err)
	}
	const refused = "exit status 7" // curl's, and not that of a timeout
	lab.Check(t, lab.Fails(refused, "curl", "-s", "--max-time", "30", "http://10.77.0.11:9473/debug/"))
}

type observation struct{ Available, Capacity float64 }

// kubeletSignals are the figures that the kubelet's eviction manager reads.
func kubeletSignals(t *testing.T, node string) map[string]observation {
	type memory struct{ AvailableBytes, WorkingSetBytes float64 }
	type filesystem struct{ AvailableBytes, CapacityBytes, InodesFree, Inodes float64 }
	type container struct {
		Name   string
		Memory memory
	}
	var summary struct {
		Node struct {
			Memory           memory
			Fs               filesystem
			Runtime          struct{ ImageFs filesystem }
			Rlimit           struct{ Maxpid, Curproc float64 }
			SystemContainers []container
		}
	}
	lab.Check(t, json.Unmarshal([]byte(lab.Run(t, "kubectl", "get", "--raw", "/api/v1/nodes/"+node+"/proxy/stats/summary")), &summary))
	n := summary.Node
	pods := n.SystemContainers[slices.IndexFunc(n.SystemContainers, func(c container) bool { return c.Name == "pods" })].Memory
	return map[string]observation{
		"memory.available":            {n.Memory.AvailableBytes, n.Memory.AvailableBytes + n.Memory.WorkingSetBytes},
		"allocatableMemory.available": {pods.AvailableBytes, pods.AvailableBytes + pods.WorkingSetBytes},
		"nodefs.available":            {n.Fs.AvailableBytes, n.Fs.CapacityBytes},
		"nodefs.inodesFree":           {n.Fs.InodesFree, n.Fs.Inodes},
		"imagefs.available":           {n.Runtime.ImageFs.AvailableBytes, n.Runtime.ImageFs.CapacityBytes},
		"imagefs.inodesFree":          {n.Runtime.ImageFs.InodesFree, n.Runtime.ImageFs.Inodes},
		"pid.available":               {n.Rlimit.Maxpid - n.Rlimit.Curproc, n.Rlimit.Maxpid},
	}
}

func testSignals(t *testing.T, watcher *lab.Watcher) {
	// The two sample at different moments, so what is available may differ by half a percent of capacity.
	for _, node := range []string{"node1", "node2"} {
		lab.Eventually(t, func() error {
			ours, err := lab.Debug[struct{ Signals map[string]observation }](node, "signals")
			lab.Check(t, err)
			for name, want := range kubeletSignals(t, node) {
				if got := ours.Signals[name]; got.Capacity != want.Capacity || math.Abs(got.Available-want.Available) > want.Capacity/200 {
					return fmt.Errorf("%s on %s: the agent has %+v, the kubelet %+v", name, node, got, want)
				}
			}
			return nil
		})
	}

	crossing := func(met bool) func(*epitaphv1.Event) bool {
		return func(e *epitaphv1.Event) bool {
			c := e.GetSignalCrossing()
			return e.GetNode() == "node1" && c.GetSignal() == "nodefs.available" && c.GetMet() == met
		}
	}
	lab.SSH(t, "node1", "fallocate -l 1500M /ballast")
	c := watcher.Await(t, crossing(true)).GetSignalCrossing()
	if c.GetHard() || math.Round(100*float64(c.GetThreshold())/float64(c.GetCapacity())) != 55 { // from kubelet.yaml
		t.Errorf("got %v", c)
	}
	lab.SSH(t, "node1", "rm /ballast")
	watcher.Await(t, crossing(false))
}

// A second agent runs on node2, in a mount namespace that hides BTF, the modules and configfs.
func testPoorKernel(t *testing.T, _ *lab.Watcher) {
	pid := strings.TrimSpace(lab.SSH(t, "node2", `cp /proc/$(pidof epitaph-agent)/exe /tmp/poor-agent
		unshare -m sh -c 'for d in /sys/kernel /sys/module /lib/modules; do mount -t tmpfs none $d; done
			exec /tmp/poor-agent --node-name=node2 --host-root=/ --kubeconfig=/etc/kubernetes/kubelet.conf --token-file=/dev/null \
				--spool=/tmp/poor-spool --debug-address=:19473 --health-address=:19472' > /tmp/poor.log 2>&1 < /dev/null &
		echo $!`))
	t.Cleanup(func() { lab.SSH(t, "node2", "kill "+pid) })
	lab.Eventually(t, func() error {
		body, err := lab.Try(nil, "curl", "-fs", "--max-time", "30", "http://10.77.0.12:19473/debug/sources")
		if err != nil {
			return err
		}
		var all lab.Sources
		lab.Check(t, json.Unmarshal([]byte(body), &all))
		for source, lacks := range map[string]string{"exits": "BTF", "disk": "BTF", "netconsole": "no netconsole"} {
			if all[source].State != "unsupported" || !strings.Contains(all[source].Detail, lacks) || all["signals"].State != "ok" {
				return fmt.Errorf("the sources are %+v", all)
			}
		}
		return nil
	})
	lab.AwaitURL(t, "http://10.77.0.12:19472/readyz")
}
