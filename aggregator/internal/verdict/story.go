package verdict

import (
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

// addMemory tells the story of an OOM kill. Each later step's advice replaces the earlier one's.
func (r run) addMemory(v *Verdict) {
	seen := r.exit.GetFacts().GetMemory()
	if seen == nil {
		return
	}
	use := &api.MemoryUse{
		Shape:                seen.GetShape(),
		Samples:              seen.GetSamples(),
		StepSeconds:          seen.GetStepSeconds(),
		LimitBytes:           seen.GetLimitBytes(),
		UsualBytes:           seen.GetUsualBytes(),
		GrowthBytesPerMinute: seen.GetGrowthBytesPerMinute(),
		ProcessBytes:         seen.GetProcessBytes(),
		KernelBytes:          seen.GetKernelBytes(),
		ByExec:               seen.GetByExec(),
		EarlierLimitBytes:    seen.GetEarlierLimitBytes(),
	}
	for _, mount := range seen.GetFiles() {
		use.Files = append(use.Files, *mountOf(mount))
	}
	v.Facts.Memory = use
	if use.ByExec || heldByFiles(use) { // how the processes grew is then not the story
		use.Shape = ""
	}
	r.addShape(v, use)
	addHolders(v, use)
	addResize(v, use)
}

func (r run) addShape(v *Verdict, use *api.MemoryUse) {
	switch {
	case use.Shape == api.ShapeLeak:
		perMinute := text.Bytes(use.GrowthBytesPerMinute)
		v.add("Its use had grown steadily, by %s a minute, as in a leak.", perMinute)
		v.advise("Find what it keeps. Unless it would soon have levelled off, each %s more of limit only buys a minute.", perMinute)
	case use.Shape == api.ShapeSpike:
		v.add("It was a spike: its use had been about %s.", text.Bytes(use.UsualBytes))
		v.advise("Find the input or step that suddenly took more than %s. The limit must cover that peak, which is not known.",
			text.Bytes(use.LimitBytes-use.UsualBytes))
	case use.Shape == api.ShapeTooSmall && use.UsualBytes > 0:
		v.add("It had been running close to that limit, at about %s.", text.Bytes(use.UsualBytes))
		use.SuggestedLimitBytes = roundUp(use.LimitBytes * 3 / 2)
		v.advise("The limit is too small. Raise it to %s.", quantity(use.SuggestedLimitBytes))
	case use.Shape == api.ShapeTooSmall:
		v.add("That was %s after its start.", duration(r.exit.GetLifetime().AsDuration().Round(100*time.Millisecond)))
		use.SuggestedLimitBytes = roundUp(use.LimitBytes * 2)
		v.advise("The limit is too small for it to get going. Try %s, and measure what it uses.", quantity(use.SuggestedLimitBytes))
	}
}

// roundUp gives a size that a person would write.
func roundUp(bytes int64) int64 {
	step := int64(16 << 20)
	for step*32 < bytes && step < 1<<40 {
		step *= 4
	}
	return (bytes + step - 1) / step * step
}

func quantity(bytes int64) string { return resource.NewQuantity(bytes, resource.BinarySI).String() }

func fileBytes(use *api.MemoryUse) (total int64) {
	for _, mount := range use.Files {
		total += mount.UsedBytes
	}
	return total
}

func heldByFiles(use *api.MemoryUse) bool { return fileBytes(use) >= use.LimitBytes/3 }

// addHolders names whatever held a tenth of the limit, apart from the main process and its children.
func addHolders(v *Verdict, use *api.MemoryUse) {
	for _, mount := range use.Files {
		if mount.UsedBytes >= use.LimitBytes/10 {
			v.add("Files in %s held %s of it.", mountName(&mount), text.Bytes(mount.UsedBytes))
		}
	}
	if use.KernelBytes >= use.LimitBytes/10 {
		v.add("The kernel held %s of it, for sockets, page tables and the like.", text.Bytes(use.KernelBytes))
	}
	if heldByFiles(use) && len(use.Files) > 0 {
		v.advise("Files in %s count as memory, until they are deleted. Keep them on a disk, or add their %s to the limit.",
			mountName(&use.Files[0]), text.Bytes(fileBytes(use)))
	}
	if use.ByExec {
		v.add("An exec, a probe or a hook had started that process.")
		v.advise("What runs beside the main process shares its limit. Make the probe or hook lighter, or use kubectl debug.")
	}
}

// addResize tells of a limit that was lowered in place.
func addResize(v *Verdict, use *api.MemoryUse) {
	if use.EarlierLimitBytes == 0 {
		return
	}
	v.add("The limit was %s before it was resized.", text.Bytes(use.EarlierLimitBytes))
	if use.Shape != api.ShapeLeak {
		use.SuggestedLimitBytes = use.EarlierLimitBytes
		v.advise("Put the limit back to %s.", quantity(use.EarlierLimitBytes))
	}
}
