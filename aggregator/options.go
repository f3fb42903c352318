package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"epitaph.dev/epitaph/aggregator/internal/adapt"
	"epitaph.dev/epitaph/aggregator/internal/app"
	"epitaph.dev/epitaph/aggregator/internal/fencing"
	"epitaph.dev/epitaph/aggregator/internal/server"
	"epitaph.dev/epitaph/internal/program"
)

type options struct {
	app.Options
	addresses                                 server.Addresses
	kubeconfig, healthAddress, webhookAddress string
	pprof                                     bool
}

func (o *options) flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("epitaph-aggregator", pflag.ContinueOnError)
	f.StringVar(&o.kubeconfig, "kubeconfig", "", "a kubeconfig file, in place of the pod's service account")
	program.Checked(f, &o.Namespace, "namespace", "epitaph-system", "where Epitaph is installed", program.ObjectName)
	program.ServiceFlag(f, &o.Names)
	program.Checked(f, &o.AgentAccount, "agent-service-account", "",
		"the agents' service account, in that namespace; by default epitaph-agent, with the Service's prefix", program.ObjectName)

	program.Checked(f, &o.addresses.GRPC, "grpc-address", ":9470", "where to serve agents and watchers", program.ListenAddress)
	program.Checked(f, &o.addresses.Netconsole, "netconsole-address", ":6666",
		"where to receive last gasps, by UDP and by TCP", program.ListenAddress)
	program.Checked(f, &o.healthAddress, "health-address", ":9471", "where to serve /healthz, /readyz and /metrics", program.ListenAddress)
	program.Checked(f, &o.webhookAddress, "webhook-address", ":9474",
		"where to serve the API server, with --name-callers, --restore-nodes or --adapt-retries", program.ListenAddress)
	program.Checked(f, &o.addresses.Tunnel, "tunnel-address", "",
		"where to serve teams through the API server's proxy; the manifests say :9477", program.ListenAddress)
	f.BoolVar(&o.pprof, "pprof", false, "also serve Go's profiles at the health address, under /debug/pprof/")
	program.Checked(f, &o.addresses.PeerIP, "peer-ip", "",
		"the address at which the other replica reaches this one, to pass watchers on to the leader", program.IPAddress)

	f.StringVar(&o.ClusterName, "cluster-name", "kubernetes", "the cluster's name in log lines, the stream and notifications")
	f.BoolVar(&o.Titus, "titus-annotations", false, "also write Titus's annotations")
	f.BoolVar(&o.NameNeighbors, "name-neighbors", false,
		"name a culprit to victims in other namespaces too, and name pods in a Node's Events")
	f.BoolVar(&o.Webhooks.NameCallers, "name-callers", false, "name who deleted a pod or a Node; needs the component name-callers")
	f.IntVar(&o.FreeRetries, "free-retries", 5,
		"how many free retries a Job gets for one cause, for each of its pods; ten times as many for pods that ran for 10 minutes")
	f.StringSliceVar(&o.RecordLabels, "record-labels",
		[]string{"app", "app.kubernetes.io/name", "app.kubernetes.io/component", "batch.kubernetes.io/job-name"},
		"the pod labels to keep in a PodEpitaph, at most 8")
	f.BoolVar(&o.LastWords, "last-words", true, "store a failed container's termination message and the end of its log")
	f.DurationVar(&o.PodRecordAge, "record-max-age", 7*24*time.Hour, "how long to keep a PodEpitaph")
	f.IntVar(&o.PodRecords, "record-max-count", 10_000, "how many PodEpitaphs to keep; the namespace with the most loses its oldest first")
	f.DurationVar(&o.NodeRecordAge, "node-record-max-age", 30*24*time.Hour,
		"how long to keep a NodeEpitaph; that of a panic is kept three times as long")
	f.IntVar(&o.NodeRecords, "node-record-max-count", 1000, "how many NodeEpitaphs to keep; those of panics go last")

	f.IntVar(&o.Budget.Percent, "budget-percent", 10, "on what part of the nodes to act in one window; always on at least one")
	f.IntVar(&o.Budget.Max, "budget-max", 20, "on how many nodes to act in one window at most")
	f.DurationVar(&o.Budget.Window, "budget-window", 10*time.Minute, "the budget's window")
	program.Checked(f, &o.Policy.Mode, "on-panic", fencing.ModeDelete, "what to do with a panicked Node: delete, taint or annotate",
		program.OneOf(fencing.ModeDelete, fencing.ModeTaint, fencing.ModeAnnotate))
	f.StringSliceVar(&o.Policy.DeleteDespite, "delete-despite", nil,
		"delete, and do not just taint, a Node that has any of: "+strings.Join(fencing.Protections, ", "))
	f.DurationVar(&o.Policy.DenialWait, "denial-wait", 10*time.Second,
		"how long to repeat a write that a policy denies after a panic, before going on without it")
	f.BoolVar(&o.Webhooks.RestoreNodes, "restore-nodes", false,
		"give a deleted Node its labels and taints back when it returns; needs the component restore-nodes")
	f.BoolVar(&o.Policy.TrustUnproven, "trust-unauthenticated-panics", false,
		"act on a panic line without the boot's secret; any pod can then have its node deleted during a partition")

	f.BoolVar(&o.Remedies.Culprits, "evict-culprits", false, "evict a pod that breaks a storage limit, or is about to fill its node")
	f.BoolVar(&o.Remedies.BackOff, "end-back-off", false,
		"replace a pod whose clean exits have earned it a longer back-off than its epitaph.dev/max-backoff")
	f.BoolVar(&o.Remedies.DryRun, "remedy-dry-run", false, "only record what those two would do")
	f.IntVar(&o.Remedies.PerMinute, "remedy-rate", 20,
		"how many pods they may evict in a minute, across the cluster; --end-back-off leaves half of it free")

	f.BoolVar(&o.Webhooks.AdaptRetries, "adapt-retries", false,
		"give a retry more memory or storage, or another node, where its pod asks for that; needs the component adapt-retries")
	f.Func("adapt-max-memory", "the `size` beyond which it raises no memory limit", sizeFlag(&o.AdaptCaps.Memory))
	f.Func("adapt-max-storage", "the `size` beyond which it raises no storage limit", sizeFlag(&o.AdaptCaps.Storage))
	return f
}

func sizeFlag(bytes *int64) func(string) error {
	return func(value string) (err error) {
		*bytes, err = adapt.ParseSize(value)
		return err
	}
}

func (o *options) validate() error {
	switch {
	case o.PodRecordAge <= 0:
		return errors.New("--record-max-age must be above zero")
	case o.PodRecords <= 0:
		return errors.New("--record-max-count must be above zero")
	case o.NodeRecordAge <= 0:
		return errors.New("--node-record-max-age must be above zero")
	case o.NodeRecords <= 0:
		return errors.New("--node-record-max-count must be above zero")
	case o.Budget.Percent < 1 || o.Budget.Percent > 100:
		return errors.New("--budget-percent must be from 1 to 100")
	case o.Budget.Max < 1:
		return errors.New("--budget-max must be at least 1; to act on no node, use --on-panic=annotate")
	case o.Budget.Window < time.Second:
		return errors.New("--budget-window must be at least 1s")
	case o.FreeRetries < 1 || o.FreeRetries > 1_000_000:
		return errors.New("--free-retries must be from 1 to 1000000")
	case o.Policy.DenialWait < 0:
		return errors.New("--denial-wait cannot be negative")
	case o.Remedies.PerMinute < 1 || o.Remedies.PerMinute > 480:
		return errors.New("--remedy-rate must be from 1 to 480")
	case len(o.RecordLabels) > 8:
		return errors.New("--record-labels takes at most 8")
	}
	for _, label := range o.RecordLabels {
		if problems := validation.IsQualifiedName(label); len(problems) > 0 {
			return fmt.Errorf("--record-labels: %q: %s", label, problems[0])
		}
	}
	for _, value := range o.Policy.DeleteDespite {
		if err := program.OneOf(fencing.Protections...)(value); err != nil {
			return fmt.Errorf(`invalid argument %q for "--delete-despite" flag: %w`, value, err)
		}
	}
	return nil
}
