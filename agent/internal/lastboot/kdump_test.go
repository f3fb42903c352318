package lastboot

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/wire"
)

func TestOnlyANewLogOfKdumpsBelongsToThePreviousBoot(t *testing.T) {
	root := t.TempDir()
	file := t.TempDir() + "/boot"
	write := func(path, content string, folderMode os.FileMode) {
		path = filepath.Join(root, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Chmod(filepath.Dir(path), folderMode), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	logAfter := func(boot string) string {
		got, err := Load(file, boot, nil, KdumpPatterns(host.Root(root)))
		if err != nil {
			t.Fatal(err)
		}
		return got.GetKdumpLog()
	}
	expect := func(boot, want string) {
		t.Helper()
		for range 2 { // the agent restarts
			if got := logAfter(boot); got != want {
				t.Errorf("in %s: got %q, want %q", boot, got, want)
			}
		}
	}

	t.Log("an earlier release wrote the file, and knew of no logs")
	if err := os.WriteFile(file, []byte(`{"format":1,"bootID":"a"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	write("var/crash/202601010000/dmesg.202601010000", "long ago\n", 0o700)
	expect("b", "")

	for i, path := range []string{"var/crash/202602020000/dmesg.202602020000", "var/crash/127.0.0.1-2026-03-03-00:00:00/vmcore-dmesg.txt", "var/log/kdump/dmesg.dump"} {
		write(path, path+" \xff\n", 0o755)
		expect(strings.Repeat("c", i+1), path+` \xff`+"\n")
	}
	expect("d", "")

	t.Log("anyone could have written these")
	write("var/crash/open/dmesg.1", "forged\n", 0o777)
	write("elsewhere/dmesg.2", "linked\n", 0o700)
	if err := os.Symlink(root+"/elsewhere", root+"/var/crash/link"); err != nil {
		t.Fatal(err)
	}
	expect("e", "")

	write("var/log/kdump/dmesg.dump", strings.Repeat("a line\n", 100_000)+"the end\n", 0o700)
	if got := logAfter("f"); len(got) > wire.MaxKernelLogBytes || !strings.HasPrefix(got, "a line\n") || !strings.HasSuffix(got, "the end\n") {
		t.Errorf("got %d bytes, from %.20q", len(got), got)
	}
}
