package lastboot

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyNewDumpsBelongToThePreviousBoot(t *testing.T) {
	live := t.TempDir()
	moved := t.TempDir()
	file := t.TempDir() + "/boot"
	write := func(path, content string) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	expect := func(boot, previous, log string) {
		t.Helper()
		got, err := Load(file, boot, []string{live, moved}, nil)
		if err != nil || got.GetBootId() != previous || got.GetPstoreLog() != log {
			t.Errorf("in %s: got %v, %v; want %q with %q", boot, got, err, previous, log)
		}
	}
	write(live+"/dmesg-erst-1", "Panic#1 Part1\nbefore the agent\n")
	expect("a", "", "")

	write(moved+"/17/001/dmesg-efi-1701", "Panic#2 Part1\nthe end \xff\n")
	write(moved+"/17/001/dmesg-efi-1702", "Panic#2 Part2\nthe start\n")
	write(moved+"/17/001/dmesg.txt", "Panic#2 Part2\nboth\n")
	write(live+"/dmesg-erst-2", "Oops#1 Part1\nsurvived\n")
	for range 2 { // the agent restarts
		expect("b", "a", "the start\nthe end \\xff\n")
	}
	expect("c", "b", "")

	write(file, "") // as a crash can leave it
	expect("d", "", "")
	write(file, `{"format": 2}`)
	if _, err := Load(file, "e", nil, nil); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}
