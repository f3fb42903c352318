package wording

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// storageLimit says what a limit is on, and which field of the spec sets it.
func storageLimit(limit evidence.StorageLimit) (subject, field string) {
	switch {
	case limit.Volume != "":
		return `emptyDir "` + limit.Volume + `"`, "sizeLimit"
	case limit.Container != "":
		return `container "` + limit.Container + `"`, "ephemeral-storage limit"
	}
	return "the pod's logs, writable layers and emptyDirs", "ephemeral-storage limit"
}

// place names a part of a pod's storage.
func place(p *epitaphv1.Place) string {
	switch p.GetKind() {
	case wire.Logs:
		return `the logs of container "` + p.GetName() + `"`
	case wire.Layer:
		return `the writable layer of container "` + p.GetName() + `"`
	}
	return p.GetKind() + ` "` + p.GetName() + `"`
}

func largestFile(use *epitaphv1.StorageUse) string {
	return when(use.GetLargestFile() != "", fmt.Sprintf(`The file "%s" took %s.`, use.GetLargestFile(), text.Bytes(use.GetLargestFileBytes())))
}

func overrun(d cause.Overrun) string {
	subject, field := storageLimit(d.Limit)
	limit := d.Quantity
	if parsed, err := resource.ParseQuantity(limit); err == nil {
		limit = text.Bytes(parsed.Value())
	}
	// Otherwise only deleted files took it past, which the kubelet cannot have seen.
	size := when(d.Use.GetUsedBytes() > d.Use.GetLimitBytes(), " to "+text.Bytes(d.Use.GetUsedBytes())+",")
	return join(fmt.Sprintf("Evicted because %s grew%s past its %s of %s.", subject, size, field, limit), largestFile(d.Use))
}

var pressures = map[string]string{
	wire.Memory: "memory pressure", wire.Disk: "disk pressure", wire.Inodes: "disk pressure (inodes)", wire.PIDs: "PID pressure",
}

func pressure(d cause.Pressure) string {
	return join("Evicted for node "+pressures[d.Resource]+".", shortage(d.Shortage), when(d.ImagesRemoved,
		"Image garbage collection ran during the pressure, so pods that start on this node may have to pull their images again."))
}

// shortage is empty for nil.
func shortage(s *cause.Shortage) string {
	if s == nil {
		return ""
	}
	own, all := amount(s.Resource, s.Own.GetHeld()), amount(s.Resource, s.Used)
	requested := when(s.Own.GetRequest() > 0, ", with a request of "+amount(s.Resource, s.Own.GetRequest()))
	switch s.Blames {
	case api.FaultWorkload:
		return join(fmt.Sprintf("This pod %s%s.", took(s, s.Own, s.Own.GetPlace()), requested), holding(s.Resource, s.Own))
	case api.FaultNeighbor:
		hidden := when(s.Taken.GetDeletedOpen() > s.Taken.GetHeld()/2, ", in deleted files that it kept open and the kubelet cannot see")
		return fmt.Sprintf("This pod used %s%s; %s %s%s.", own, requested, culprit(s.Neighbor), took(s, s.Taken, s.Place), hidden)
	case api.FaultNode:
		return fmt.Sprintf("This pod used %s of the %s in use, and no pod took much beyond its request.", own, all)
	default:
		return fmt.Sprintf("This pod used %s of the %s in use%s. No one pod is clearly to blame.", own, all, requested)
	}
}

// took may leave out where.
func took(s *cause.Shortage, h *epitaphv1.Holding, where *epitaphv1.Place) string {
	if !s.ByGrowth {
		return fmt.Sprintf("held %s of the %s in use%s", amount(s.Resource, h.GetHeld()), amount(s.Resource, s.Used), when(where != nil, ", in "+place(where)))
	}
	return fmt.Sprintf("grew%s by %s in %s", when(where != nil, " "+place(where)), amount(s.Resource, h.GetGrew()), roughly(h.GetOver().AsDuration()))
}

// roughly is for a forecast or a rate, which is not known to a fraction of a second.
func roughly(d time.Duration) string { return text.Duration(max(d.Round(time.Second), time.Second)) }

// holding says which files a pod's use was in.
func holding(resource string, h *epitaphv1.Holding) string {
	return join(
		when(h.GetFile() != "", `Most of it was in the file "`+h.GetFile()+`".`),
		when(h.GetDeletedOpen() > h.GetHeld()/10, deletedOpen(amount(resource, h.GetDeletedOpen()), h.GetHolder())))
}

// deletedOpen takes a holder that may be nil.
func deletedOpen(amount string, holder *epitaphv1.Process) string {
	if holder == nil {
		return "Deleted files that were still open took " + amount + "."
	}
	return "Deleted files that " + process(holder) + " kept open took " + amount + "."
}

// Evicted says why a remedy has evicted a pod.
func Evicted(r cause.Remedy) string {
	return text.Clean("Evicted by Epitaph because "+because(r), maxReasonBytes)
}

// WouldEvict says so of a dry run.
func WouldEvict(r cause.Remedy) string {
	return text.Clean("Dry run: Epitaph would evict this pod because "+because(r), maxReasonBytes)
}

// NotEvicted says so of an eviction that was refused.
func NotEvicted(r cause.Remedy, refusal string) string {
	refusal = text.Clean(strings.TrimSuffix(refusal, "."), 300)
	return text.Clean("Epitaph has not evicted this pod: "+refusal+". It wanted to because "+because(r), maxReasonBytes)
}

func because(r cause.Remedy) string {
	switch {
	case r.Loop != nil:
		return fmt.Sprintf(`container "%s" keeps exiting with code %d, and its back-off of %s is longer than its max-backoff of %s.`,
			r.Loop.Container, r.Loop.ExitCode, text.Duration(r.Loop.BackOff), text.Duration(r.Loop.MaxBackOff))
	case r.Threat != nil:
		return threat(r.Threat)
	}
	use := r.Overrun
	subject, field := storageLimit(evidence.LimitOf(use))
	return join(
		fmt.Sprintf("%s grew to %s, past its %s of %s.", subject, text.Bytes(wire.Held(use)), field, text.Bytes(use.GetLimitBytes())),
		largestFile(use),
		when(use.GetDeletedOpenBytes() > 0, deletedOpen(text.Bytes(use.GetDeletedOpenBytes()), nil)))
}

func threat(t *epitaphv1.Threat) string {
	h := t.GetPodHolding()
	what := "it"
	if h.GetPlace() != nil {
		what = place(h.GetPlace())
	}
	reached := "had reached the kubelet's eviction threshold"
	if t.GetRoom() > 0 {
		reached = "would have reached the kubelet's eviction threshold in " + roughly(t.GetTimeLeft().AsDuration())
	}
	grew := fmt.Sprintf("%s grew by %s in 5 min or less, against a request of %s, and the node's %s %s.",
		what, amount(t.GetResource(), t.GetPodGrowth().GetAmount()), amount(t.GetResource(), h.GetRequest()), t.GetFilesystem(), reached)
	return join(grew, holding(t.GetResource(), h))
}
