package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/pflag"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/ebpfgasp"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/program"
	"epitaph.dev/epitaph/internal/wire"
)

// The values of --ebpf-last-gasp.
const auto, on, off = "auto", "on", "off"

type options struct {
	pprof                                    bool
	names                                    wire.Names
	node, namespace, kubeconfig, tokenFile   string
	hostRoot, kubeletRoot, podLogs, imageFS  string
	kubeletIP, kubeletPort, kubeletCA, spool string
	debugAddress, healthAddress              string
	kubeletInsecure, netconsole, ebpf        bool
	podMetrics, lastWords, uninstall         bool
	diskLevel, walkRate                      int
	ebpfLastGasp                             string
	hold                                     time.Duration
}

func (o *options) flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("epitaph-agent", pflag.ContinueOnError)
	program.Checked(f, &o.node, "node-name", "", "this node's name (required)", program.ObjectName)
	program.ServiceFlag(f, &o.names)
	program.Checked(f, &o.namespace, "namespace", "epitaph-system", "where Epitaph is installed", program.ObjectName)
	f.StringVar(&o.kubeconfig, "kubeconfig", "", "a kubeconfig file, in place of the pod's service account")
	f.StringVar(&o.tokenFile, "token-file", "/var/run/secrets/epitaph.dev/token",
		"the projected token that proves this node to the aggregator")
	program.Checked(f, &o.spool, "spool", "/var/lib/epitaph/spool", "the file for unacknowledged events", program.AbsolutePath)

	program.Checked(f, &o.hostRoot, "host-root", "/host", "where the node's root filesystem is mounted", program.AbsolutePath)
	program.Checked(f, &o.kubeletRoot, "kubelet-root", "/var/lib/kubelet", "the kubelet's folder on the node", program.AbsolutePath)
	program.Checked(f, &o.podLogs, "pod-logs", "/var/log/pods", "the folder of the pods' logs on the node", program.AbsolutePath)
	program.Checked(f, &o.imageFS, "imagefs", "",
		"a folder on the node's image filesystem (default: the filesystem of the agent's own container)", program.AbsolutePath)
	f.IntVar(&o.diskLevel, "disk-warning-percent", 75, "warn when this much of a filesystem is in use, unused images apart")
	f.IntVar(&o.walkRate, "walk-rate", walk.DefaultRate, "how many names all walks together may read in a second")

	program.Checked(f, &o.kubeletIP, "kubelet-ip", "127.0.0.1", "the kubelet's address", program.IPAddress)
	program.Checked(f, &o.kubeletPort, "kubelet-port", "10250", "the kubelet's HTTPS port", program.Port)
	program.Checked(f, &o.kubeletCA, "kubelet-ca", "",
		"a PEM file on the node that vouches for the kubelet, beside the cluster's authority (default: pki/kubelet.crt in --kubelet-root)",
		program.AbsolutePath)
	f.BoolVar(&o.kubeletInsecure, "kubelet-insecure-tls", false, "do not verify the kubelet's certificate")

	f.BoolVar(&o.ebpf, "ebpf", true, "load eBPF programs; without them only OOM kills are seen, and disks are walked")
	f.BoolVar(&o.netconsole, "netconsole", true, "point the kernel's netconsole at the aggregator")
	program.Checked(f, &o.ebpfLastGasp, "ebpf-last-gasp", auto,
		"send a last gasp from eBPF: on, off, or auto for wherever netconsole cannot deliver a panic with its secret",
		program.OneOf(auto, on, off))
	f.DurationVar(&o.hold, "last-gasp-hold", ebpfgasp.DefaultHold, "how long that may hold a dying kernel")
	f.BoolVar(&o.podMetrics, "pod-metrics", true, "export series for each pod")
	f.BoolVar(&o.lastWords, "last-words", true, "read the end of a container's log when it fails or is stopped")
	f.BoolVar(&o.pprof, "pprof", false, "serve a CPU profile at /debug/pprof/profile on the health port")
	f.BoolVar(&o.uninstall, "uninstall", false, "only remove the netconsole targets and the spool, and then stay ready")
	program.Checked(f, &o.debugAddress, "debug-address", "127.0.0.1:9473",
		"where to serve the debug pages, which have no authentication", program.ListenAddress)
	program.Checked(f, &o.healthAddress, "health-address", ":9472", "where to serve /healthz, /readyz and /metrics", program.ListenAddress)
	return f
}

func (o *options) validate() error {
	switch {
	case o.node == "":
		return errors.New("--node-name is required")
	case o.diskLevel < 5 || o.diskLevel > 100:
		return errors.New("--disk-warning-percent must be from 5 to 100")
	case o.walkRate < 100 || o.walkRate > 1_000_000:
		return errors.New("--walk-rate must be from 100 to 1000000")
	case o.hold < ebpfgasp.MinHold || o.hold > ebpfgasp.MaxHold:
		return fmt.Errorf("--last-gasp-hold must be from %s to %s", ebpfgasp.MinHold, ebpfgasp.MaxHold)
	case o.ebpfLastGasp == on && !o.ebpf:
		return errors.New("--ebpf-last-gasp=on needs --ebpf")
	}
	root := host.Root(o.hostRoot)
	for _, given := range []struct{ flag, path string }{
		{"host-root", "/proc"}, {"kubelet-root", o.kubeletRoot}, {"imagefs", o.imageFS}, {"kubelet-ca", o.kubeletCA},
	} {
		if given.path == "" {
			continue
		}
		path, err := root.Path(given.path)
		if err == nil {
			_, err = os.Stat(path)
		}
		if err != nil {
			return fmt.Errorf("--%s: %w", given.flag, err)
		}
	}
	if _, err := os.Stat(o.tokenFile); err != nil {
		return fmt.Errorf("--token-file: %w", err)
	}
	return nil
}
