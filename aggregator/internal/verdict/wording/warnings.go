package wording

import (
	"fmt"
	"slices"
	"strings"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// KernelReport tells of trouble that a kernel survived.
func KernelReport(r *epitaphv1.KernelReport) string {
	leftOut := when(r.GetLeftOut() > 0, fmt.Sprintf("; %d earlier reports were left out", r.GetLeftOut()))
	return r.GetMessage() + " (signature " + r.GetSignature() + ")" + leftOut
}

// MemoryGrowing warns of a container that is heading for its limit.
func MemoryGrowing(w *epitaphv1.MemoryWarning) string {
	return fmt.Sprintf(`Container "%s" uses %s and grows by %s a minute. At this rate it reaches its memory limit of %s in %s.`,
		w.GetContainer(), text.Bytes(w.GetUsedBytes()), text.Bytes(w.GetGrowthBytesPerMinute()), text.Bytes(w.GetLimitBytes()),
		roughly(w.GetTimeLeft().AsDuration()))
}

// ChildOOM tells of an OOM kill in a container that may live on.
func ChildOOM(p *evidence.Pod, oom evidence.OOM) string {
	where := "this pod"
	id := podstate.ShortID(oom.GetContainerId()) // a healthy pod is known by no more
	if i := slices.IndexFunc(p.Runs, func(r evidence.Run) bool { return podstate.ShortID(r.ID) == id }); i >= 0 {
		where = `container "` + p.Runs[i].Spec.Name + `"`
	}
	return fmt.Sprintf("The kernel killed %s in %s for lack of memory. It was not the main process.", process(oom.GetKill().GetVictim()), where)
}

// StorageUse warns of a pod that is near a limit, or past it.
func StorageUse(use *epitaphv1.StorageUse) string {
	limit := evidence.LimitOf(use)
	subject, field := storageLimit(limit)
	if limit == (evidence.StorageLimit{}) {
		subject = "This pod"
	} else if limit.Volume == "" {
		subject = `Container "` + limit.Container + `"`
	}
	held := wire.Held(use)
	percent := 100 * float64(held) / float64(use.GetLimitBytes())
	return join(
		fmt.Sprintf("%s holds %s, %.0f%% of its %s of %s.", subject, text.Bytes(held), percent, field, text.Bytes(use.GetLimitBytes())),
		when(use.GetLargestFile() != "", fmt.Sprintf(`The file "%s" takes %s.`, use.GetLargestFile(), text.Bytes(use.GetLargestFileBytes()))),
		when(use.GetDeletedOpenBytes() > 0,
			"Deleted files that are still open take "+text.Bytes(use.GetDeletedOpenBytes())+", which the kubelet does not count."))
}

// Filesystem words one warning of a filesystem for each of its readers.
type Filesystem struct {
	Node    string
	Warning *epitaphv1.FilesystemWarning
	// NameNeighbors allows naming pods to the readers of other namespaces.
	NameNeighbors bool
}

func (f Filesystem) amount(n int64) string { return amount(f.Warning.GetResource(), n) }

func (f Filesystem) state() string {
	w := f.Warning
	state := fmt.Sprintf("%s of node %s has %s left of %s", w.GetFilesystem(), f.Node, f.amount(w.GetAvailable()), f.amount(w.GetCapacity()))
	switch left := w.GetTimeLeft(); {
	case w.GetCleared() || left == nil:
		return state + "."
	case left.AsDuration() <= 0:
		return state + fmt.Sprintf(", and the kubelet evicts below %s.", f.amount(w.GetThreshold()))
	default:
		return state + fmt.Sprintf(", and at this rate reaches the kubelet's threshold of %s in %s.", f.amount(w.GetThreshold()), roughly(left.AsDuration()))
	}
}

// outside is empty unless that is the cause.
func (f Filesystem) outside() string {
	return when(wire.FillsOutsidePods(f.Warning), fmt.Sprintf(
		"The cause is outside the pods' own folders, and grows by %s/s: an image pull, a hostPath, a local volume or the system.",
		f.amount(f.Warning.GetOutsidePodsPerSecond())))
}

// ToNode is for the node's operator.
func (f Filesystem) ToNode() string {
	var growing, order []string
	for _, grower := range f.Warning.GetGrowers() {
		growing = append(growing, fmt.Sprintf("%s (%s/s)", f.name(grower.GetPod()), f.amount(grower.GetPerSecond())))
	}
	for _, pod := range f.Warning.GetEvictionOrder() {
		order = append(order, f.name(pod))
	}
	if wire.FillsOutsidePods(f.Warning) { // the pods that would be evicted are only its victims
		return join(f.outside(), f.state(), when(growing != nil, "Also growing: "+strings.Join(growing, ", ")+"."))
	}
	return join(f.state(),
		when(growing != nil, "Growing: "+strings.Join(growing, ", ")+"."),
		when(order != nil, "The kubelet would evict: "+strings.Join(order, ", ")+"."))
}

// ToGrower is for the owner of a pod that fills it.
func (f Filesystem) ToGrower(grower *epitaphv1.Grower) string {
	sentences := []string{f.outside(), f.state(), fmt.Sprintf("This pod grows by %s/s.", f.amount(grower.GetPerSecond()))}
	for _, file := range grower.GetFiles() {
		subject := "A file"
		if file.GetName() != "" {
			subject = `The file "` + file.GetName() + `"`
		}
		sentences = append(sentences, fmt.Sprintf("%s in %s%s has %s and grows by %s/s.", subject, place(file.GetPlace()),
			when(file.GetDeleted(), ", deleted but still open,"), text.Bytes(file.GetBytes()), text.Bytes(file.GetBytesPerSecond())))
	}
	return join(sentences...)
}

// ToNextInLine is for the owner of the pod at that index of the eviction order.
func (f Filesystem) ToNextInLine(i int) string {
	pod := f.Warning.GetEvictionOrder()[i]
	return join(f.outside(), f.state(), fmt.Sprintf("This pod is number %d in the kubelet's eviction order.", i+1), f.neighborToBlame(pod))
}

// neighborToBlame is empty for the pod that grows fastest.
func (f Filesystem) neighborToBlame(pod *epitaphv1.PodRef) string {
	growers := f.Warning.GetGrowers()
	own := slices.IndexFunc(growers, func(g *epitaphv1.Grower) bool { return g.GetPod().GetUid() == pod.GetUid() })
	if len(growers) == 0 || own == 0 || wire.FillsOutsidePods(f.Warning) {
		return ""
	}
	fastest := growers[0].GetPod()
	name := f.name(fastest)
	if fastest.GetNamespace() == pod.GetNamespace() {
		name = fastest.GetName()
	}
	if own > 0 {
		return "A neighbor grows faster: " + name + "."
	}
	return "The cause is a neighbor that grows: " + name + "."
}

func (f Filesystem) name(pod *epitaphv1.PodRef) string {
	if f.NameNeighbors && pod.GetName() != "" {
		return pod.GetNamespace() + "/" + pod.GetName()
	}
	return "pod " + pod.GetUid()
}

// JobFailure takes the reason and the message of a Job's condition Failed.
func JobFailure(job, reason, message string) string {
	return fmt.Sprintf(`Job "%s" has failed for good (%s: %s).`, job, quote(reason), quote(message))
}
