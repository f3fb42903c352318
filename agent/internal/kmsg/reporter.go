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

// A signature is reported at most once in repeatAfter. All reports together are limited to a burst, and then one each interval.
const repeatAfter, interval, burst = 10 * time.Minute, time.Minute, 5

// Reporter emits a KernelReport for each report in the log, except the OOM killer's, which the pods' verdicts cover.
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
	err := Follow(ctx, func(record string) {
		line, _, _ := strings.Cut(record, "\n")
		if line != "" {
			reader.Add(line)
		} else {
			reader.Flush()
			r.Source.OK("")
		}
	})
	if ctx.Err() == nil {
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
	_, repeated := r.reported[report.Signature]
	allowed := !repeated && r.limit.AllowN(now, 1)
	if !allowed {
		r.leftOut++
		return
	}
	body := &epitaphv1.KernelReport{
		Cause:     string(report.Cause),
		Message:   report.Message,
		Function:  report.Function,
		Module:    report.Module,
		Task:      report.Task,
		Signature: report.Signature,
		Device:    report.Device,
		LeftOut:   r.leftOut,
	}
	r.Emit(&epitaphv1.Event{Time: timestamppb.New(now), Kind: &epitaphv1.Event_KernelReport{KernelReport: body}})
	r.reported[report.Signature] = now
	r.leftOut = 0
}
