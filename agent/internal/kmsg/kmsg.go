// Package kmsg follows the kernel's log, and reports the trouble that the kernel survives.
package kmsg

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"epitaph.dev/epitaph/internal/watchdog"
)

// quietAfter is how long the log must stand still for a report in it to be whole.
const quietAfter = time.Second

// Follow passes on each new record until the context ends. An empty one stands for a pause or a loss, and comes
// first as well.
func Follow(ctx context.Context, take func(record string)) error {
	log, err := os.Open("/dev/kmsg")
	if err != nil {
		return err
	}
	defer log.Close()
	defer context.AfterFunc(ctx, func() { _ = log.Close() })()
	if _, err := log.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	take("")
	for record := make([]byte, 8<<10); ; { // the kernel's longest
		n, err := log.Read(record)
		var deadline time.Time
		switch {
		case err == nil:
			deadline = time.Now().Add(quietAfter)
		case !errors.Is(err, syscall.EPIPE) && !errors.Is(err, os.ErrDeadlineExceeded): // the first means that records were overwritten
			return err
		}
		if err := log.SetReadDeadline(deadline); err != nil {
			return err
		}
		done := watchdog.Turn(ctx, "kmsg")
		take(string(record[:n]))
		done()
	}
}
