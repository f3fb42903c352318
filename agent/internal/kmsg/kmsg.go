// Package kmsg follows the kernel's log, and reports the trouble that the kernel survives.
package kmsg

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"epitaph.dev/epitaph/internal/kmsgrecord"
	"epitaph.dev/epitaph/internal/watchdog"
)

// quietAfter is how long the log must be silent before its last report counts as complete.
const quietAfter = time.Second

// Follow passes each new record to take until the context ends. It passes an empty record at the start, after
// quietAfter of silence, and after the kernel has overwritten records.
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
	record := make([]byte, kmsgrecord.MaxBytes)
	for {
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
