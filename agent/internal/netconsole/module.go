package netconsole

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	configFS = "/sys/kernel/config"
	targets  = configFS + "/netconsole"
)

// prepare makes netconsole's configfs appear.
func prepare(ctx context.Context, root host.Root) error {
	if exists(targets) {
		return nil
	}
	var loadErr error
	if !exists("/sys/module/netconsole") {
		loadErr = modprobe(ctx, root)
	}
	if err := mountConfigFS(); err != nil {
		return err
	}
	switch {
	case exists(targets):
		return nil
	case loadErr != nil:
		return coverage.NewGap(wire.ReasonNoModule, "the kernel has no netconsole (%v)", loadErr)
	default:
		return coverage.NewGap(wire.ReasonNoConfigFS, "netconsole cannot be set up at run time (CONFIG_NETCONSOLE_DYNAMIC)")
	}
}

// Every mount of configfs shows the same tree, so one in the agent's own container serves, and leaves none on the node.
func mountConfigFS() error {
	var fs unix.Statfs_t
	const configFSMagic = 0x62656570
	if err := unix.Statfs(configFS, &fs); err == nil && fs.Type != configFSMagic {
		if err := unix.Mount("configfs", configFS, "configfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
			return fmt.Errorf("mount configfs: %w", err)
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// modprobe runs the node's own, which knows its modules, their compression and its blocklist.
func modprobe(ctx context.Context, root host.Root) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, program := range []string{"/sbin/modprobe", "/usr/sbin/modprobe", "/usr/bin/modprobe"} {
		if path, err := root.Path(program); err != nil || !exists(path) {
			continue
		}
		command := exec.CommandContext(ctx, program, "--use-blacklist", "netconsole") //nolint:gosec // one of the constants above
		command.SysProcAttr = &syscall.SysProcAttr{Chroot: string(root)}
		command.Dir = "/"
		command.Env = []string{}
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("modprobe: %w: %s", err, strings.TrimSpace(string(output)))
		}
		if !exists("/sys/module/netconsole") {
			return errors.New("modprobe left it out, as for a blocklisted module")
		}
		return nil
	}
	return errors.New("the node has no modprobe")
}
