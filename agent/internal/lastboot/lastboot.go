// Package lastboot tells of the boot before this one, and of what it left in pstore or with kdump.
package lastboot

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// newsFor is how long into a boot the one before is worth telling of.
const newsFor = time.Hour

// memory is the file that carries a boot's ID over to the next. Format 1 is this JSON.
type memory struct {
	Format   int    `json:"format"`
	BootID   string `json:"bootID"`
	Previous string `json:"previous,omitempty"`
	// Dumps are the hashes of what pstore held in this boot, and Old of what it held in the one before.
	Dumps []string `json:"dumps,omitempty"`
	Old   []string `json:"old,omitempty"`
	// These are the same for kdump's logs. Each is null where an earlier release wrote the file, and no log is then known to be new.
	KdumpLogs    []string `json:"kdumpLogs"`
	OldKdumpLogs []string `json:"oldKdumpLogs"`
}

// Recall returns nil on a node that is new to the agent. It looks for dumps in pstore's folders and by kdump's patterns,
// and can return both a boot and an error.
func Recall(file, bootID string, folders, kdumpPatterns []string) (*epitaphv1.PreviousBoot, error) {
	var m memory
	content, err := os.ReadFile(file)
	if err == nil && json.Unmarshal(content, &m) == nil && m.Format != 1 {
		return nil, fmt.Errorf("%s has the format %d, which this release cannot read", file, m.Format)
	} else if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	dumps := findDumps(folders)
	logs := findKdumpLogs(kdumpPatterns)
	err = nil
	if m.BootID != bootID {
		m = memory{Format: 1, BootID: bootID, Previous: m.BootID, Dumps: hashes(dumps), Old: m.Dumps, OldKdumpLogs: m.KdumpLogs}
	}
	if m.KdumpLogs == nil {
		m.KdumpLogs = hashes(logs)
		err = m.save(file)
	}
	var uptime unix.Timespec
	if clockErr := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime); m.Previous == "" || clockErr != nil {
		return nil, errors.Join(err, clockErr)
	}
	fresh := slices.DeleteFunc(dumps, func(d dump) bool { return slices.Contains(m.Old, d.hash) })
	previous := &epitaphv1.PreviousBoot{BootId: m.Previous, Ended: timestamppb.New(time.Now().Add(-time.Duration(uptime.Nano()))), PstoreLog: join(fresh)}
	logs = slices.DeleteFunc(logs, func(d dump) bool { return slices.Contains(m.OldKdumpLogs, d.hash) })
	if m.OldKdumpLogs != nil && len(logs) > 0 {
		previous.KdumpLog = join(logs[:1])
	}
	return previous, err
}

// hashes is never nil.
func hashes(dumps []dump) []string {
	all := []string{}
	for _, d := range dumps {
		all = append(all, d.hash)
	}
	return all
}

// IsNews reports whether a boot that may be nil ended lately.
func IsNews(previous *epitaphv1.PreviousBoot) bool {
	return previous != nil && time.Since(previous.GetEnded().AsTime()) < newsFor
}

// save waits for the disk, since the next thing to happen may be a panic.
func (m memory) save(name string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(m), file.Sync(), file.Close())
}
