package kmsg

import (
	"context"
	"maps"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/internal/kernellog"
	"epitaph.dev/epitaph/internal/sources"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// A signature is reported once in repeatAfter, and all of them together once in each interval after a burst.
const repeatAfter, interval, burst = 10 * time.Minute, time.Minute, 5

// Reporter emits a KernelReport for each report in the log but the OOM killer's, which the pods' verdicts tell of.
type Reporter struct {
	Emit   func(*epitaphv1.Event)
	Source sources.Source

	limit    *rate.Limiter
	reported map[string]time.Time // bounded by the rate
	leftOut  uint64
}

// Run reports until the context ends.
func (r *Reporter) Run(ctx context.Context) error {
	reader := kernellog.Reader{OnReport: func(report kernellog.Report) { r.report(report, time.Now()) }}
	if err := Follow(ctx, func(record string) {
		if line, _, _ := strings.Cut(record, "\n"); line != "" {
			reader.Add(line)
		} else {
			reader.Flush()
			r.Source.OK("")
		}
	}); ctx.Err() == nil {
		r.Source.Fail(err)
	}
	return nil
}

func (r *Reporter) report(report kernellog.Report, now time.Time) {
	if report.Cause == kernellog.OutOfMemory {
		return
	}
	if r.limit == nil {
		r.limit = rate.NewLimiter(rate.Every(interval), burst)
		r.reported = map[string]time.Time{}
	}
	maps.DeleteFunc(r.reported, func(_ string, at time.Time) bool { return now.Sub(at) >= repeatAfter })
	if _, repeated := r.reported[report.Signature]; repeated || !r.limit.AllowN(now, 1) {
		r.leftOut++
		return
	}
	r.Emit(&epitaphv1.Event{Time: timestamppb.New(now), Kind: &epitaphv1.Event_KernelReport{KernelReport: &epitaphv1.KernelReport{
		Cause: string(report.Cause), Message: report.Message, Function: report.Function, Module: report.Module, Task: report.Task, Signature: report.Signature, LeftOut: r.leftOut,
	}}})
	r.reported[report.Signature], r.leftOut = now, 0
}
