package netconsole

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// defaultPort is the source port of a new target.
const defaultPort = 6665

// target is a folder in netconsole's configfs. It outlives the agent and ends with the boot, and so do the secrets in it.
type target string

// settings are what a target holds.
type settings struct {
	path
	enabled bool
	port    uint16
	secret  string // empty on kernels without userdata
}

func (t target) file(name string) string { return filepath.Join(string(t), name) }

func (t target) get(name string) string {
	return host.Setting(t.file(name)) // an unreadable setting differs from the wanted one, and writing it tells why
}

func (t target) set(name, value string) error {
	file, err := os.OpenFile(t.file(name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

const secretFile = "userdata/" + wire.UserdataKey + "/value"

func (t target) read() settings {
	s := settings{enabled: t.get("enabled") == "1" && t.get("extended") == "1", secret: t.get(secretFile)}
	s.device = t.get("dev_name")
	s.nextHop = t.get("remote_mac")
	s.source, _ = netip.ParseAddr(t.get("local_ip"))
	remote, _ := netip.ParseAddr(t.get("remote_ip"))
	s.remote = netip.AddrPortFrom(remote, t.port("remote_port"))
	s.port = t.port("local_port")
	return s
}

func (t target) port(name string) uint16 {
	port, _ := strconv.ParseUint(t.get(name), 10, 16)
	return uint16(port)
}

// keys returns those that the target holds, or nil for a target that was never armed.
func (s settings) keys() *epitaphv1.BootKeys {
	if s.port == 0 || s.port == defaultPort {
		return nil
	}
	return &epitaphv1.BootKeys{Secret: s.secret, SourcePort: uint32(s.port), UserdataPort: uint32(s.port)}
}

// holds reports whether the target sends with a boot's keys.
func (s settings) holds(keys *epitaphv1.BootKeys) bool {
	if s.secret == "" {
		return uint32(s.port) == keys.GetSourcePort()
	}
	return s.secret == keys.GetSecret() && uint32(s.port) == keys.GetUserdataPort()
}

// create makes the target if it is missing.
func (t target) create() error {
	err := os.Mkdir(string(t), 0o700)
	if err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return os.Chmod(string(t), 0o700) //nolint:gosec // a folder; configfs lets anyone read it by default
}

// setKeys writes the secret to userdata. On a kernel without that, the source port is the secret.
func (t target) setKeys(keys *epitaphv1.BootKeys) error {
	port := keys.GetSourcePort()
	if exists(t.file("userdata")) {
		port = keys.GetUserdataPort()
		if err := os.MkdirAll(filepath.Dir(t.file(secretFile)), 0o700); err != nil {
			return err
		}
		if err := t.set(secretFile, keys.GetSecret()); err != nil {
			return err
		}
	}
	return t.set("local_port", strconv.FormatUint(uint64(port), 10))
}

func (t target) disable() error {
	if t.get("enabled") != "1" {
		return nil
	}
	return t.set("enabled", "0")
}

// arm points the target along a path. The kernel takes changes only while a target is disabled.
func (t target) arm(p path, keys *epitaphv1.BootKeys) error {
	if err := errors.Join(t.disable(), t.create(), t.setKeys(keys)); err != nil {
		return err
	}
	for _, setting := range [][2]string{
		{"extended", "1"},
		{"dev_name", p.device},
		{"local_ip", p.source.String()},
		{"remote_ip", p.remote.Addr().String()},
		{"remote_port", strconv.Itoa(int(p.remote.Port()))},
		{"remote_mac", p.nextHop},
	} {
		if err := t.set(setting[0], setting[1]); err != nil {
			return err
		}
	}
	if err := t.set("enabled", "1"); err != nil {
		return fmt.Errorf("the kernel refuses netconsole on %s, and its log says why: %w", p.device, err)
	}
	return nil
}
