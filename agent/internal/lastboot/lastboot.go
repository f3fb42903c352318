// Package lastboot finds the ID of the node's previous boot, and the crash log that it left in pstore or with kdump.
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

// recentFor is how long into a boot the previous one is still reported.
const recentFor = time.Hour

// bootState is the file that carries a boot's ID over to the next. Format 1 is this JSON.
type bootState struct {
	Format   int    `json:"format"`
	BootID   string `json:"bootID"`
	Previous string `json:"previous,omitempty"`
	// Dumps are the hashes of what pstore held in this boot, and Old of what it held in the one before.
	Dumps    []string `json:"dumps,omitempty"`
	OldDumps []string `json:"old,omitempty"`
	// These are the same for kdump's logs. Each is null where an earlier release wrote the file, and no log is then known to be new.
	KdumpLogs    []string `json:"kdumpLogs"`
	OldKdumpLogs []string `json:"oldKdumpLogs"`
}

// readState returns the zero state for a file that is missing or is not JSON.
func readState(file string) (bootState, error) {
	var state bootState
	content, err := os.ReadFile(file)
	if errors.Is(err, os.ErrNotExist) {
		return state, nil
	}
	if err != nil {
		return state, err
	}
	err = json.Unmarshal(content, &state)
	if err == nil && state.Format != 1 {
		return state, fmt.Errorf("%s has the format %d, which this release cannot read", file, state.Format)
	}
	return state, nil
}

// Load returns the previous boot, or nil on a node that is new to the agent, and records this boot in the file. It looks
// for dumps in pstore's folders and by kdump's patterns. It can return both a boot and an error.
func Load(file, bootID string, folders, kdumpPatterns []string) (*epitaphv1.PreviousBoot, error) {
	state, err := readState(file)
	if err != nil {
		return nil, err
	}
	dumps := findDumps(folders)
	logs := findKdumpLogs(kdumpPatterns)
	if state.BootID != bootID {
		state = bootState{
			Format:       1,
			BootID:       bootID,
			Previous:     state.BootID,
			Dumps:        hashes(dumps),
			OldDumps:     state.Dumps,
			OldKdumpLogs: state.KdumpLogs,
		}
	}
	var saveErr error
	if state.KdumpLogs == nil { // a new boot, or a file from an earlier release
		state.KdumpLogs = hashes(logs)
		saveErr = state.save(file)
	}
	var uptime unix.Timespec
	clockErr := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)
	if state.Previous == "" || clockErr != nil {
		return nil, errors.Join(saveErr, clockErr)
	}
	bootTime := time.Now().Add(-time.Duration(uptime.Nano()))
	newDumps := slices.DeleteFunc(dumps, func(d dump) bool { return slices.Contains(state.OldDumps, d.hash) })
	newLogs := slices.DeleteFunc(logs, func(d dump) bool { return slices.Contains(state.OldKdumpLogs, d.hash) })
	previous := &epitaphv1.PreviousBoot{BootId: state.Previous, Ended: timestamppb.New(bootTime), PstoreLog: join(newDumps)}
	if state.OldKdumpLogs != nil && len(newLogs) > 0 {
		previous.KdumpLog = join(newLogs[:1])
	}
	return previous, saveErr
}

// hashes is never nil.
func hashes(dumps []dump) []string {
	all := []string{}
	for _, d := range dumps {
		all = append(all, d.hash)
	}
	return all
}

// IsRecent reports whether a boot ended less than recentFor ago. It is false for nil.
func IsRecent(previous *epitaphv1.PreviousBoot) bool {
	return previous != nil && time.Since(previous.GetEnded().AsTime()) < recentFor
}

// save waits for the disk, since the next thing to happen may be a panic.
func (state bootState) save(name string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(state), file.Sync(), file.Close())
}
