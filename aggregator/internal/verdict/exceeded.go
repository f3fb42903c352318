package verdict

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/decision"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/sizes"
	"epitaph.dev/epitaph/internal/wire"
)

// exceeded returns the limit of its own that a pod died of, with the size to try next. It is nil for any other death.
func exceeded(p *evidence.Pod, d decision.Decision) *api.Exceeded {
	switch detail := d.Cause.Detail.(type) {
	case cause.OOMKill:
		if d.Cause.Code == api.ContainerOOM {
			return exceededMemory(p, d)
		}
	case cause.Overrun:
		size, _ := resource.ParseQuantity(detail.Quantity) // zero counts as no limit
		return exceededStorage(p, detail.Limit, sizes.Bytes(size), wire.Held(detail.Use))
	case cause.Remedy:
		if use := detail.Overrun; use != nil {
			return exceededStorage(p, evidence.LimitOf(use), use.GetLimitBytes(), wire.Held(use))
		}
	}
	return nil
}

// ofContainer is nil for a container without that limit.
func ofContainer(p *evidence.Pod, c *corev1.Container, name corev1.ResourceName) *api.Exceeded {
	limit := sizes.Bytes(c.Resources.Limits[name])
	if limit == 0 {
		return nil
	}
	return &api.Exceeded{
		Limit: api.Limit{Resource: name, Container: c.Name}, LimitBytes: limit, RequestBytes: sizes.Bytes(c.Resources.Requests[name]),
		Init: slices.ContainsFunc(p.Spec.InitContainers, func(init corev1.Container) bool { return init.Name == c.Name }),
	}
}

// exceededMemory takes the size that the advice names. Where that names none, as for a spike, it doubles the limit.
func exceededMemory(p *evidence.Pod, d decision.Decision) *api.Exceeded {
	e := ofContainer(p, d.Cause.Run.Spec, corev1.ResourceMemory)
	use := recorded(d).GetMemory()
	if e == nil || use == nil { // without the agent's samples, it may be a leak
		return e
	}
	heap, hasHeap := fact.Find[fact.HeapAtLimit](d.Facts)
	switch {
	case use.GetShape() == api.ShapeLeak, use.GetByExec():
	case hasHeap && !heap.Fits:
		e.TryBytes = heap.LimitToHold()
	default:
		e.TryBytes = cmp.Or(use.GetSuggestedLimitBytes(), fact.RoundUp(2*e.LimitBytes))
	}
	return e
}

// exceededStorage doubles a limit, or adds a quarter to what the pod held if that is more. The limit of a whole pod is the
// sum of its containers', and the largest of those gets the difference.
func exceededStorage(p *evidence.Pod, limit evidence.StorageLimit, size, held int64) *api.Exceeded {
	const storage = corev1.ResourceEphemeralStorage
	var e *api.Exceeded
	if limit.Volume != "" && len(validation.IsDNS1123Label(limit.Volume)) == 0 {
		e = &api.Exceeded{Limit: api.Limit{Resource: storage, Volume: limit.Volume}, LimitBytes: size}
	}
	for _, c := range slices.Concat(p.Spec.Containers, p.Spec.InitContainers) {
		meant := limit == evidence.StorageLimit{} || limit.Container == c.Name
		if own := ofContainer(p, &c, storage); meant && own != nil && (e == nil || own.LimitBytes > e.LimitBytes) {
			e = own
		}
	}
	if e == nil || size <= 0 || max(size, held) > sizes.Most {
		return nil
	}
	e.TryBytes = fact.RoundUp(e.LimitBytes + max(size, held/4*5-size))
	return e
}
