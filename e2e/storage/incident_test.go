//go:build lab

package storage

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// fill grows a file by an eightieth of its filesystem each second, until 4% are left.
const fill = `size=0; while set -- $(stat -f -c '%%a %%b %%S' /work); [ $1 -gt $(($2 / 25)) ]; do
	step=$(($2 / 80 * $3)); fallocate -o $size -l $step %s; size=$((size + step)); sleep 1; done`

// incident is a culprit among bystanders.
type incident struct {
	culprit, local, foreign *corev1.Pod
	// warning is the first that foretold it.
	warning *epitaphv1.FilesystemWarning
}

// replay demands that the warning comes first, and that the kubelet then evicts in the order that the warning gave.
func (n node) replay(t *testing.T, want []string, script string, changes ...change) (i incident) {
	i.local = n.start(t, "api", "fallocate -l 8M /work/f")
	i.foreign = n.start(t, "shop", "fallocate -l 2M /work/f", func(p *corev1.Pod) { p.Namespace = "web" })
	layered := n.start(t, "cache", "fallocate -l 4M /work/f; fallocate -l 8M /tmp/f")
	modest := n.start(t, "modest",
		"fallocate -l 16M /work/f", func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests = storageOf("32Mi") })
	for pod, least := range map[*corev1.Pod]int64{i.local: 8 * mib, i.foreign: 2 * mib, layered: 12 * mib, modest: 16 * mib} {
		n.awaitPodReport(t, pod, func(p podReport) bool { return p.KubeletSees.Bytes >= least })
	}
	i.culprit = n.start(t, "export", script, changes...)

	first := n.Await(t, func(e *epitaphv1.Event) bool {
		return n.isWarning("forecast")(e) && e.GetTime().AsTime().After(i.culprit.CreationTimestamp.Time)
	})
	i.warning = first.GetFilesystemWarning()
	var predicted []string
	for _, pod := range i.warning.GetEvictionOrder() {
		predicted = append(predicted, pod.GetName())
	}
	if growers := i.warning.GetGrowers(); len(growers) == 0 || growers[0].GetPod().GetName() != i.culprit.Name || growers[0].GetFiles()[0].GetName() != "export.csv" ||
		i.warning.GetTimeLeft().AsDuration() <= 0 || i.warning.GetAvailable() <= i.warning.GetThreshold() {
		t.Errorf("got the warning %v", first)
	}
	awaitMessage(t, n.name, "DiskFilling", "reaches the kubelet's threshold", "Growing: pod "+string(i.culprit.UID))
	awaitMessage(t, i.culprit.Name, "FillingDisk", `The file "export.csv" in emptyDir "work"`)
	awaitMessage(t, predicted[0], "EvictionLikely", "number 1 in")

	lab.AwaitPod(t, i.culprit.Name, func(p *corev1.Pod) bool { return p.Annotations[api.PodReasonAnnotation] != "" })
	n.calm(t)
	evictions := slices.DeleteFunc(events(t, "source=kubelet,reason=Evicted"), func(e corev1.Event) bool { return e.Source.Host != n.name })
	slices.SortFunc(evictions, func(a, b corev1.Event) int { return cmp.Compare(stamp(a), stamp(b)) })
	var evicted []string
	for _, e := range evictions {
		evicted = append(evicted, e.InvolvedObject.Name)
	}
	for k := range want {
		want[k] += "-" + n.name
	}
	if !slices.Equal(evicted, want) || !slices.Equal(predicted, append(want, modest.Name)) {
		t.Fatalf("the kubelet evicted %v and the warning foretold %v; want %v", evicted, predicted, want)
	}
	lead := evictions[0].FirstTimestamp.Sub(first.GetTime().AsTime())
	t.Logf("the warning came %v before the first eviction, and foretold %v", lead, predicted)
	if lead <= 0 {
		t.Error("the warning did not come first")
	}
	return i
}

// stamp is the end of an Event's name: the time of its making, in hexadecimal nanoseconds.
func stamp(e corev1.Event) string { return e.Name[len(e.InvolvedObject.Name):] }

// demandBlame takes patterns for what the victims and the culprit are told.
func (i incident) demandBlame(t *testing.T, victims, own string) {
	const pressure = `^Evicted for node disk pressure\. This pod `
	const grew = ` by [\d.]+ [MG]iB in \d+ (s|min)`
	r := lab.AwaitRecord(t, i.local, api.DiskPressureEviction, api.FaultNeighbor,
		pressure+`used 8 MiB; default/`+i.culprit.Name+` grew emptyDir "work"`+grew+victims).Record
	if r.Retryable != api.RetryableTrue || r.Culprit.PodName != i.culprit.Name {
		t.Errorf("got %+v", r)
	}
	r = lab.AwaitRecord(t, i.foreign, api.DiskPressureEviction, api.FaultNeighbor,
		pressure+`used 2 MiB; a pod in another namespace grew`+grew+victims).Record
	if *r.Culprit != (api.Culprit{PodUID: i.culprit.UID}) {
		t.Errorf("got %+v", r.Culprit)
	}
	lab.AwaitVerdict(t, i.local.Name, api.DiskPressureEviction, "kubelet", api.RetryableTrue, i.culprit.Name)
	lab.AwaitVerdict(t, i.culprit.Name, api.DiskPressureEviction,
		"kubelet", api.RetryableFalse, pressure+`grew emptyDir "work"`+grew+`\. Most of it was in the file "export\.csv"\.`+own)
}

func (n node) testPriority(t *testing.T) {
	i := n.replay(t, []string{"cache", "api", "shop", "export"}, fmt.Sprintf(fill, "/work/export.csv"), priority("high"))
	const collected = ` Image garbage collection ran during the pressure`
	i.demandBlame(t, `\.`+collected, collected)
}

// Here the writable layers are on another filesystem, so they do not count.
func (n node) testDeletedFile(t *testing.T) {
	i := n.replay(t, []string{
		"api", "cache", "shop", "export",
	}, "exec 3> /work/export.csv; rm /work/export.csv; "+fmt.Sprintf(fill, "/proc/self/fd/3"))
	i.demandBlame(t, `, in deleted files that it kept open and the kubelet cannot see\.$`,
		` Deleted files that process "(sh|sleep)" kept open took`)
	if !i.warning.GetGrowers()[0].GetFiles()[0].GetDeleted() {
		t.Errorf("got %v", i.warning)
	}
}

func (n node) testInodes(t *testing.T) {
	victim := n.start(t, "tidy", "")
	n.awaitPodReport(t, victim, func(p podReport) bool { return len(p.Folders) == 3 })
	culprit := n.start(t, "litter", "cd /tmp; for i in $(seq 7000); do : > $i; done", priority("high"))
	lab.AwaitRecord(t, victim, api.DiskPressureEviction, api.FaultNeighbor,
		`^Evicted for node disk pressure \(inodes\)\. This pod used \d+ inodes; default/`+culprit.Name+` grew the writable layer of container "main" by \d{4} inodes`)
	lab.AwaitRecord(t, culprit, api.DiskPressureEviction, api.FaultWorkload, `This pod grew the writable layer`)
}

// testOutsidePods fills the disk through a hostPath, which is in no pod's folders, as an image's layers are in none.
func (n node) testOutsidePods(t *testing.T) {
	n.start(t, "small", "fallocate -l 17M /work/f")
	grow := `trap 'rm /work/f; exit 0' TERM; size=0; while set -- $(stat -f -c '%a %b %S' /work); [ $1 -gt $(($2 / 4)) ]; do
		step=$(($2 / 250 * $3)); fallocate -o $size -l $step /work/f; size=$((size + step)); sleep 1; done`
	n.start(t, "puller", grow, func(p *corev1.Pod) {
		p.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: n.nodeFS + "/pulled", Type: new(corev1.HostPathDirectoryOrCreate)}}
	})
	awaitMessage(t, n.name, "DiskFilling", "The cause is outside the pods' own folders")
	lab.Plugin(t, "disk "+n.name+" --aggregator="+lab.HostIP+":9470", 0, `\AGrowth outside the pods is filling nodefs of `+n.name)
}
