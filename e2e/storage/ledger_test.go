//go:build lab

package storage

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const mib = 1 << 20

func (n node) testLedger(t *testing.T) {
	pod := n.start(t, "ledger", `fallocate -l 5M /work/a; ln /work/a /work/b; ln -s / /work/root; mkfifo /work/fifo; truncate -s 1G /work/sparse
		head -c 3145728 /dev/zero > /shm/f; seq 20000; touch /bin/busybox
		exec 3> /work/gone 4> /tmp/gone; rm /work/gone /tmp/gone; head -c 2097152 /dev/zero >&3; head -c 1048576 /dev/zero >&4; sync`,
		func(p *corev1.Pod) {
			p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "shm", VolumeSource: corev1.VolumeSource{
				EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory},
			}})
			p.Spec.Containers[0].VolumeMounts = append(p.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{
				Name: "shm", MountPath: "/shm",
			})
		})
	equalsDu := func(p podReport) bool {
		var methods, held []string
		for _, f := range p.Folders {
			if !strings.HasPrefix(lab.SSH(t, n.name, "du -sxB1 "+f.Path), fmt.Sprint(f.Bytes, "\t")) {
				return false
			}
			methods = append(methods, f.Kind+" by "+f.Method)
			for _, file := range f.Files {
				if file.Holder.Name != "" {
					held = append(held, file.Name)
				}
			}
		}
		return slices.Equal(methods, []string{"emptyDir by ebpf", "memoryEmptyDir by walk", "logs by ebpf", "layer by ebpf"}) &&
			slices.Equal(held,
				[]string{"gone", "tmp/gone"}) && p.InMemory.Bytes == 3*mib && p.DeletedOpen.Bytes >= 3*mib && p.DeletedOpen.Inodes == 2
	}
	n.awaitPodReport(t, pod, equalsDu)

	t.Log("a new agent finds the same, and the kubelet sees what the agent says that it sees")
	lab.Run(t, "kubectl", "-n", lab.Namespace, "delete", "pod", "--field-selector", "spec.nodeName="+n.name)
	ours := n.awaitPodReport(t, pod, equalsDu).KubeletSees.Bytes
	lab.Eventually(t, func() error {
		var summary struct {
			Pods []struct {
				PodRef  struct{ Name string }
				Storage struct{ UsedBytes int64 } `json:"ephemeral-storage"`
			}
		}
		lab.Check(t,
			json.Unmarshal([]byte(lab.Run(t, "kubectl", "get", "--raw", "/api/v1/nodes/"+n.name+"/proxy/stats/summary")), &summary))
		for _, p := range summary.Pods {
			// The kubelet adds the pod's /etc/hosts, and leaves out the folder of the logs.
			if p.PodRef.Name == pod.Name && max(p.Storage.UsedBytes-ours, ours-p.Storage.UsedBytes) <= 8<<10 {
				return nil
			}
		}
		return fmt.Errorf("the agent has %d bytes, and the kubelet %+v", ours, summary)
	})
	want := map[string]string{"node1": "[[nodefs imagefs logs]]", "node2": "[[nodefs] [imagefs logs]]"}[n.name]
	n.awaitReport(t, func(r report) error {
		var roles [][]string
		for _, fs := range r.Filesystems {
			if fs.NoPod.Bytes > 0 {
				roles = append(roles, fs.Roles)
			}
		}
		if fmt.Sprint(roles) != want {
			return fmt.Errorf("got %+v, want %s", r.Filesystems, want)
		}
		return nil
	})
	lab.AwaitSource(t, n.name, "thresholds", "ok", "")
}

func (n node) testLimits(t *testing.T) {
	volume := n.start(t, "volume", `fallocate -l 9M /work/f; until [ -e /work/go ]; do sleep 1; done; exec 3> /work/gone; rm /work/gone; head -c 2097152 /dev/zero >&3`,
		func(p *corev1.Pod) { p.Spec.Volumes[0].EmptyDir.SizeLimit = new(resource.MustParse("10Mi")) })
	whole := n.start(t, "whole", "fallocate -l 4M /work/f; fallocate -l 5M /tmp/f",
		func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Limits = storageOf("10Mi") })
	awaitMessage(t, volume.Name, "StorageLimitNear",
		`emptyDir "work" holds 9 MiB, 90% of its sizeLimit of 10 MiB. The file "f" takes 9 MiB.`)
	awaitMessage(t, whole.Name, "StorageLimitNear", "This pod holds 9", "of its ephemeral-storage limit of 10 MiB.")
	lab.AwaitMetric(t, n.metrics(),
		`epitaph_agent_storage_limit_ratio{pod_container="",pod_name="`+volume.Name+`",pod_namespace="default",volume="work"}`, 0.9)
	lab.Run(t, "kubectl", "exec", volume.Name, "--", "touch", "/work/go")
	awaitMessage(t, volume.Name, "StorageLimitPassed", "which the kubelet does not count")
	lab.AwaitMetric(t, "127.0.0.1:9471", `epitaph_storage_warnings_total{reason="StorageLimitPassed"}`, 1)
	if warnings := n.Matching(func(e *epitaphv1.Event) bool {
		return e.GetPod().GetName() == volume.Name && e.GetStorageWarning() != nil
	}); len(warnings) != 1 {
		t.Errorf("got the warnings %v", warnings)
	}
}

// leave makes the node's own ballast so large that a percentage of nodefs is left.
func (n node) leave(t *testing.T, percent int) {
	t.Helper()
	lab.SSH(t, n.name, fmt.Sprintf(`set -- $(df -B1 --output=avail,size %[1]s | tail -n 1); fallocate -l $(($1 - $2 * %[2]d / 100)) %[1]s/ballast-%[2]d`, n.nodeFS, percent))
	t.Cleanup(func() { lab.SSH(t, n.name, fmt.Sprintf("rm %s/ballast-%d", n.nodeFS, percent)) })
}

// testLevel leaves an unused image behind, for the kubelet to collect in the incident.
func (n node) testLevel(t *testing.T) {
	lab.SSH(t, n.name, `set -e; cd $(mktemp -d); head -c 50M /dev/zero > zeros; tar -cf layer.tar zeros
		printf '{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' $(sha256sum < layer.tar | cut -c1-64) > config.json
		echo '[{"Config": "config.json", "RepoTags": ["lab.local/unused:1"], "Layers": ["layer.tar"]}]' > manifest.json
		tar -c manifest.json config.json layer.tar | ctr -n k8s.io images import -; rm -r $PWD`)
	n.leave(t, 24)
	n.awaitReport(t, func(r report) error {
		if unused := r.Filesystems[0].UnusedImages.Bytes; unused < 80*mib || unused > 110*mib { // unpacked and packed
			return fmt.Errorf("got %+v", r.Filesystems)
		}
		return nil
	})
	if warnings := n.Matching(n.isWarning("level")); len(warnings) > 0 {
		t.Errorf("unused images raised %v", warnings)
	}
	n.leave(t, 20)
	n.Await(t, n.isWarning("level"))
	awaitMessage(t, n.name, "DiskFilling", "nodefs of node "+n.name+" has ")
	lab.AwaitMetric(t, n.metrics(), `epitaph_agent_filesystem_warning{cause="level",filesystem="nodefs",resource="ephemeral-storage"}`, 1)
	lab.Eventually(t, func() error {
		if images := fmt.Sprint(lab.Node(t, n.name).Status.Images); !strings.Contains(images, "unused") {
			return fmt.Errorf("the kubelet has the images %s", images)
		}
		return nil
	})
}

func (n node) testCleared(t *testing.T) {
	awaitMessage(t, n.name, "DiskNoLongerFilling", "nodefs of node")
}

// The disk that fills holds the agent's spool and its log too.
func (n node) testFullDisk(t *testing.T) {
	pod := n.start(t, "survivor",
		"fallocate -l 1M /work/f; until [ -e /work/go ]; do sleep 1; done; exit 7", priority("system-node-critical"))
	n.awaitPodReport(t, pod, func(p podReport) bool { return p.Held.Bytes > mib })
	work := "/var/lib/kubelet/pods/" + string(pod.UID) + "/volumes/kubernetes.io~empty-dir/work"
	t.Cleanup(func() { lab.SSH(t, n.name, "kill $(cat /run/filler); rm -f /full") })
	// Whatever the kubelet frees is taken again at once.
	lab.SSH(t, n.name, `fallocate -l 5G `+work+`/f; (while :; do cat /dev/zero >> /full; sleep 0.2; done) > /dev/null 2>&1 < /dev/null & echo $! > /run/filler`)
	n.awaitReport(t, func(r report) error {
		if r.Filesystems[0].AvailableBytes > 0 || r.Pods[0].UID != string(pod.UID) || r.Pods[0].Held.Bytes < 1000*mib {
			return fmt.Errorf("got %+v", r)
		}
		return nil
	})
	lab.Run(t, "kubectl", "wait", "--for=condition=DiskPressure", "--timeout=5m", "node/"+n.name)
	lab.SSH(t, n.name, "! head -c 1M /dev/zero > /more && touch "+work+"/go")
	n.Await(t, func(e *epitaphv1.Event) bool {
		return e.GetPod().GetName() == pod.Name && e.GetContainerExit().GetExitCode() == 7
	})
	for _, source := range []string{"spool", "disk", "filesystems", "uplink"} {
		lab.AwaitSource(t, n.name, source, "ok", "")
	}
}
