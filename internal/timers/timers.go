// Package timers lets a program's loops wake together. On an idle node, waking up costs more than the work does.
package timers

import (
	"context"
	"time"
)

// epoch is what all intervals count from.
var epoch = time.Unix(0, 0)

// CountFromNow keeps a fleet from waking together, and a change of the clock from moving the timers. Call it before any is used.
func CountFromNow() { epoch = time.Now() }

// Count is how many whole intervals have passed.
func Count(interval time.Duration) int64 { return int64(time.Since(epoch) / interval) }

// Next is the next multiple of an interval, which is at most that interval away.
func Next(interval time.Duration) time.Time {
	return epoch.Add(time.Duration(Count(interval)+1) * interval)
}

// Aligned is time.After, but fires at Next.
func Aligned(interval time.Duration) <-chan time.Time { return time.After(time.Until(Next(interval))) }

// Repeat does work now, and at each multiple of an interval until the context ends.
func Repeat(ctx context.Context, interval time.Duration, work func(context.Context)) {
	for ctx.Err() == nil {
		work(ctx)
		select {
		case <-ctx.Done():
		case <-Aligned(interval):
		}
	}
}
