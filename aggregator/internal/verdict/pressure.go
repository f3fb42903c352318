package verdict

import (
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

var (
	lowOn = regexp.MustCompile(`^The node was low on resource: ([a-z-]+)\.`)

	pressures = map[string]struct {
		code api.ReasonCode
		name string
	}{
		wire.Memory: {api.MemoryPressureEviction, "memory pressure"},
		wire.Disk:   {api.DiskPressureEviction, "disk pressure"},
		wire.Inodes: {api.DiskPressureEviction, "disk pressure (inodes)"},
		wire.PIDs:   {api.PIDPressureEviction, "PID pressure"},
	}
)

func nodePressure(pod *corev1.Pod, message string, e Evidence) (Verdict, bool) {
	m := lowOn.FindStringSubmatch(message)
	if m == nil || pressures[m[1]].code == "" {
		return Verdict{}, false
	}
	resource, kind := m[1], pressures[m[1]]
	v := newVerdict(kind.code, "kubelet", "Evicted for node %s.", kind.name)
	share, measured := e.Shares[resource]
	if !measured {
		v.setFault(api.FaultUnknown)
		v.Tentative = true
		return v, true
	}
	v.setFault(share.fault())
	v.blame(pod, share, resource, e)
	if kind.code == api.DiskPressureEviction && e.ImagesRemoved {
		v.add("Image garbage collection ran during the pressure, so pods that start on this node may have to pull their images again.")
	}
	return v, true
}

func (v *Verdict) blame(pod *corev1.Pod, s Share, resource string, e Evidence) {
	amount := func(n int64) string { return Amount(resource, n) }
	took := func(h *epitaphv1.Holding, place *epitaphv1.Place) string {
		switch {
		case !s.byGrowth() && place == nil:
			return fmt.Sprintf("held %s of the %s in use", amount(h.GetHeld()), amount(s.Used))
		case !s.byGrowth():
			return fmt.Sprintf("held %s of the %s in use, in %s", amount(h.GetHeld()), amount(s.Used), Place(place))
		case place == nil:
			return fmt.Sprintf("grew by %s in %s", amount(h.GetGrew()), text.Span(h.GetOver().AsDuration()))
		}
		return fmt.Sprintf("grew %s by %s in %s", Place(place), amount(h.GetGrew()), text.Span(h.GetOver().AsDuration()))
	}
	var requested string
	if s.Own.GetRequest() > 0 {
		requested = ", with a request of " + amount(s.Own.GetRequest())
	}

	switch v.Fault {
	case api.FaultWorkload:
		v.add("This pod %s%s.", took(s.Own, s.Own.GetPlace()), requested)
		if s.Own.GetFile() != "" {
			v.add(`Most of it was in the file "%s".`, s.Own.GetFile())
		}
		if deleted := s.Own.GetDeletedOpen(); deleted > s.Own.GetHeld()/10 {
			v.add("%s", DeletedOpen(amount(deleted), s.Own.GetHolder()))
		}
	case api.FaultNeighbor:
		var neighbor string
		place := s.TopNeighborHolding.GetPlace()
		v.Culprit, neighbor = e.culprit(pod, s.TopNeighbor)
		if v.Culprit.PodName == "" {
			place = nil // its names are its own too
		}
		var hidden string
		if s.TopNeighborHolding.GetDeletedOpen() > s.TopNeighborHolding.GetHeld()/2 {
			hidden = ", in deleted files that it kept open and the kubelet cannot see"
		}
		v.add("This pod used %s%s; %s %s%s.", amount(s.Own.GetHeld()), requested, neighbor, took(s.TopNeighborHolding, place), hidden)
	case api.FaultNode:
		v.add("This pod used %s of the %s in use, and no pod took much beyond its request.", amount(s.Own.GetHeld()), amount(s.Used))
	default:
		v.add("This pod used %s of the %s in use%s. No one pod is clearly to blame.", amount(s.Own.GetHeld()), amount(s.Used), requested)
		if !s.Partial && negligible(excess(s.Own), s.Used) {
			v.Retryable = api.RetryableTrue
		}
	}
}

// Amount writes a quantity of a resource.
func Amount(resource string, n int64) string {
	unit, counted := map[string]string{wire.Inodes: "inode", wire.PIDs: "process ID"}[resource]
	switch {
	case !counted:
		return text.Bytes(n)
	case n == 1:
		return "1 " + unit
	}
	return fmt.Sprintf("%d %ss", n, unit)
}

// Place names a part of a pod's storage.
func Place(place *epitaphv1.Place) string {
	switch place.GetKind() {
	case wire.Logs:
		return `the logs of container "` + place.GetName() + `"`
	case wire.Layer:
		return `the writable layer of container "` + place.GetName() + `"`
	}
	return place.GetKind() + ` "` + place.GetName() + `"`
}

// DeletedOpen is a sentence on what deleted files hold. The holder may be nil.
func DeletedOpen(amount string, holder *epitaphv1.Process) string {
	if holder == nil {
		return "Deleted files that were still open took " + amount + "."
	}
	return "Deleted files that " + process(holder) + " kept open took " + amount + "."
}
