package netconsole

import (
	"regexp"

	"k8s.io/apimachinery/pkg/util/version"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/wire"
)

var errNoFlush = coverage.NewGap(wire.ReasonNoFlush,
	"this kernel reboots after a panic before it flushes netconsole, as Linux does from 7.0")

// kernel is what decides whether netconsole gets a panic out.
type kernel struct {
	release, consoles, rebootAfter string
	// kdumpFirst says that a crash kernel takes an oops before any panic line.
	kdumpFirst bool
}

func readKernel() kernel {
	kdumpLoaded := host.Setting("/sys/kernel/kexec_crash_loaded") == "1"
	notifiersFirst := host.Setting("/sys/module/kernel/parameters/crash_kexec_post_notifiers") == "Y"
	return kernel{
		release:     host.Setting("/proc/sys/kernel/osrelease"),
		consoles:    host.Setting("/proc/consoles"),
		rebootAfter: host.Setting("/proc/sys/kernel/panic"),
		kdumpFirst:  kdumpLoaded && !notifiersFirst,
	}
}

// A console with the flag N is flushed only by a panic that does not reboot.
var deferredConsole = regexp.MustCompile(`(?m)^netcon\S* +\S+ \([^)]*N`)

// flushes reports whether a panic's lines are sent before the reboot. It also checks the version, since /proc/consoles
// lists netconsole only while a target is enabled.
func (k kernel) flushes() bool {
	release, err := version.ParseGeneric(k.release)
	deferred := err == nil && release.Major() >= 7 || deferredConsole.MatchString(k.consoles)
	return k.rebootAfter == "0" || !deferred
}

func (k kernel) risks() (risks []string) {
	if k.kdumpFirst {
		risks = append(risks, wire.RiskKdump)
	}
	if !k.flushes() {
		risks = append(risks, wire.RiskKernel)
	}
	return risks
}
