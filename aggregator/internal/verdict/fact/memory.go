package fact

import (
	"time"

	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// What stood behind an OOM kill at a limit.
type (
	// Growth is how the container's use had grown. Its shape may be none.
	Growth struct {
		detail
		Use *epitaphv1.MemoryUse
		Ran time.Duration
	}
	// Files are in memory. Large has the mounts that held a tenth of the limit, and Total counts the others too.
	Files struct {
		detail
		Large []*epitaphv1.Mount
		Total int64
	}
	// KernelMemory is what the kernel held for the container.
	KernelMemory struct {
		detail
		Bytes int64
	}
	// StartedByExec says that an exec, a probe or a hook had started the process that was killed.
	StartedByExec struct{ detail }
	// Resized is a limit that had been higher.
	Resized struct {
		detail
		From int64
	}
)

// memoryUse is nil for any other cause.
func memoryUse(c *cause.Cause) *epitaphv1.MemoryUse {
	if c.Code != api.ContainerOOM && c.Code != api.PodOOM {
		return nil
	}
	return c.Run.Exit.GetFacts().GetMemory()
}

func fileBytes(use *epitaphv1.MemoryUse) (total int64) {
	for _, mount := range use.GetFiles() {
		total += mount.GetUsedBytes()
	}
	return total
}

func heldByFiles(use *epitaphv1.MemoryUse) bool { return fileBytes(use) >= use.GetLimitBytes()/3 }

// shapeOf is empty where the growth of the container's own processes is not the story.
func shapeOf(use *epitaphv1.MemoryUse) string {
	if use.GetByExec() || heldByFiles(use) {
		return ""
	}
	return use.GetShape()
}

func memoryGrowth(_ *evidence.Pod, c *cause.Cause) *Fact {
	use := proto.CloneOf(memoryUse(c))
	if use == nil {
		return nil
	}
	use.Shape = shapeOf(use)
	switch {
	case use.GetShape() != api.ShapeTooSmall:
		use.SuggestedLimitBytes = 0
	case use.GetUsualBytes() > 0:
		use.SuggestedLimitBytes = RoundUp(use.GetLimitBytes() * 3 / 2)
	default:
		use.SuggestedLimitBytes = RoundUp(use.GetLimitBytes() * 2)
	}
	f := &Fact{Detail: Growth{Use: use, Ran: c.Run.Length()}, Recorded: &epitaphv1.Facts{Memory: use}}
	if use.GetShape() != "" {
		f.Strength = Fair
	}
	return f
}

// RoundUp gives a size that a person would write.
func RoundUp(bytes int64) int64 {
	step := int64(16 << 20)
	for step*32 < bytes && step < 1<<40 {
		step *= 4
	}
	return (bytes + step - 1) / step * step
}

func filesInMemory(_ *evidence.Pod, c *cause.Cause) *Fact {
	use := memoryUse(c)
	files := Files{Total: fileBytes(use)}
	for _, mount := range use.GetFiles() {
		if mount.GetUsedBytes() >= use.GetLimitBytes()/10 {
			files.Large = append(files.Large, mount)
		}
	}
	switch {
	case files.Large == nil:
		return nil
	case heldByFiles(use):
		return &Fact{Detail: files, Strength: Strong}
	}
	return &Fact{Detail: files}
}

func kernelMemory(_ *evidence.Pod, c *cause.Cause) *Fact {
	use := memoryUse(c)
	if use == nil || use.GetKernelBytes() < use.GetLimitBytes()/10 {
		return nil
	}
	return &Fact{Detail: KernelMemory{Bytes: use.GetKernelBytes()}}
}

func startedByExec(_ *evidence.Pod, c *cause.Cause) *Fact {
	if !memoryUse(c).GetByExec() {
		return nil
	}
	return &Fact{Detail: StartedByExec{}, Strength: Strong}
}

// resized suggests the old limit, unless a leak would have reached that too.
func resized(_ *evidence.Pod, c *cause.Cause) *Fact {
	use := memoryUse(c)
	from := use.GetEarlierLimitBytes()
	switch {
	case from == 0:
		return nil
	case shapeOf(use) == api.ShapeLeak:
		return &Fact{Detail: Resized{From: from}}
	}
	return &Fact{Detail: Resized{From: from}, Strength: Strong, Recorded: &epitaphv1.Facts{Memory: &epitaphv1.MemoryUse{SuggestedLimitBytes: from}}}
}
