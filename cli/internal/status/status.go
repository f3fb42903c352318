// Package status checks the installation, and rehearses a node's panic.
package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// health is what status prints.
type health struct {
	Healthy bool `json:"healthy"`
	Paused  bool `json:"paused"`
	// OnPanic is the aggregator's --on-panic.
	OnPanic          string                                         `json:"onPanic"`
	AggregatorsReady int32                                          `json:"aggregatorsReady"`
	Aggregators      int32                                          `json:"aggregators"`
	Findings         []finding                                      `json:"findings"`
	Nodes            []output.ProtoJSON[*epitaphv1.InspectResponse] `json:"nodes"`
}

// finding is something that does not work. Fault is false if it never could on that node.
type finding struct {
	Node   string `json:"node,omitempty"`
	Part   string `json:"part"`
	Fault  bool   `json:"fault"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy"`
}

// Command returns "kubectl epitaph status".
func Command(c *kube.Cluster) *cobra.Command {
	command := &cobra.Command{
		Use:               "status [NODE...]",
		Short:             "Check each node's agent, its sources and whether its panic would be heard, and say how to mend them",
		ValidArgsFunction: c.CompleteNodes(),
		Long: "It exits with 2 if something that should work does not. " +
			"What a node's kernel cannot do is shown, and is no failure.",
		RunE: c.RunInstalled(func(ctx context.Context, p *output.Printer, args []string) error {
			h, err := checkHealth(ctx, c, args)
			if err != nil {
				return err
			}
			if p.Structured() {
				p.Encode(h)
			} else {
				h.print(p)
			}
			if !h.Healthy {
				return cmdline.ExitCode(2)
			}
			return nil
		}),
	}
	c.AddAddress(command)
	output.AddOutput(command, "wide")
	return command
}

func checkHealth(ctx context.Context, c *kube.Cluster, names []string) (health, error) {
	deployment, deploymentErr := c.AppsV1().Deployments(c.EpitaphNamespace).Get(ctx, c.Names.Of(wire.Service), metav1.GetOptions{})
	set, setErr := c.AppsV1().DaemonSets(c.EpitaphNamespace).Get(ctx, c.Names.Of(wire.Agent), metav1.GetOptions{})
	pods, podsErr := c.AgentPods(ctx)
	_, pauseErr := c.CoreV1().ConfigMaps(c.EpitaphNamespace).Get(ctx, api.PauseConfigMap, metav1.GetOptions{})
	h := health{Paused: pauseErr == nil, Findings: []finding{}}
	if apierrors.IsNotFound(pauseErr) {
		pauseErr = nil
	}
	installErr := c.WithInstallHint(cmp.Or(deploymentErr, setErr, pauseErr))
	if err := cmp.Or(installErr, podsErr); err != nil {
		return h, err
	}
	h.OnPanic = cmp.Or(kube.FlagOf(deployment, "on-panic"), "delete")
	describe := "kubectl -n " + c.EpitaphNamespace + " describe "
	h.AggregatorsReady, h.Aggregators = deployment.Status.ReadyReplicas, ptr.Deref(deployment.Spec.Replicas, 1)
	if h.AggregatorsReady < h.Aggregators {
		h.add("", "aggregator", true, fmt.Sprintf("%d of %d replicas are ready", h.AggregatorsReady, h.Aggregators),
			"Each needs a node of its own. See: "+describe+"pods -l app.kubernetes.io/component=aggregator")
	}
	if missing := set.Status.DesiredNumberScheduled - set.Status.CurrentNumberScheduled; missing > 0 {
		h.add("", "agent", true, "the DaemonSet lacks "+output.Plural(int(missing), "pod"), "See: "+describe+"daemonset "+c.Names.Of(wire.Agent))
	}
	if err := addProblems(ctx, c, &h); err != nil {
		return h, c.WithInstallHint(err)
	}
	nodes, err := c.Inspect(ctx, &epitaphv1.InspectRequest{Nodes: names}, "")
	if apierrors.IsForbidden(err) {
		return h, err
	}
	if err != nil {
		detail, remedy, _ := strings.Cut(err.Error(), "\n")
		h.add("", "aggregator", true, detail, cmp.Or(remedy, "No verdicts are given until one runs."))
	}
	for _, node := range nodes {
		h.Nodes = append(h.Nodes, output.ProtoJSON[*epitaphv1.InspectResponse]{Value: node})
		switch pod := pods[node.GetNode()]; {
		case node.GetState() != nil:
			h.addSources(node.GetNode(), node.GetState())
		case node.GetProblem() == wire.NoSuchNode:
			remedy := "Check the name. If the Node was deleted, this says why: kubectl epitaph why node/" + node.GetNode()
			h.add(node.GetNode(), "Node", true, node.GetProblem(), remedy)
		case pod == nil:
			const remedy = "Its pods get verdicts from the API alone. The DaemonSet's nodeSelector decides where it runs."
			h.add(node.GetNode(), "agent", len(names) > 0, "there is no agent: "+node.GetProblem(), remedy)
		default:
			logs := "kubectl -n " + c.EpitaphNamespace + " logs " + pod.Name
			remedy := "Check that the node is up and can reach TCP 9470 on the aggregators' nodes. See: " + logs
			h.add(node.GetNode(), "agent", true, node.GetProblem(), remedy)
		}
	}
	h.Healthy = !slices.ContainsFunc(h.Findings, func(f finding) bool { return f.Fault })
	return h, nil
}

func (h *health) add(node, part string, fault bool, detail, remedy string) {
	h.Findings = append(h.Findings, finding{node, part, fault, detail, remedy})
}

var panicModes = map[string]string{
	"annotate": "annotate (observe): it only reports what it would do",
	"taint":    "taint: it fails the node's pods, and taints the Node",
	"delete":   "delete: it fails the node's pods, and deletes the Node",
}

func (h *health) addSources(node string, state *epitaphv1.NodeState) {
	coverage := state.GetCoverage()
	for _, source := range state.GetSources() {
		name := source.GetName()
		isChannel := slices.ContainsFunc(coverage.GetChannels(), func(c *epitaphv1.Channel) bool {
			return channelSources[c.GetName()] == name
		})
		if source.GetState() == "ok" || isChannel { // addCoverage reports the channels
			continue
		}
		detail := cmp.Or(source.GetDetail(), source.GetState())
		h.add(node, name, source.GetState() != "unsupported", detail, remedyFor(source))
	}
	h.addCoverage(node, coverage)
}

func (h *health) print(p *output.Printer) {
	if h.Aggregators == 0 && len(h.Nodes) > 0 {
		p.Line("Aggregators: outside the cluster")
	} else {
		p.Line("Aggregators: %d of %d ready", h.AggregatorsReady, h.Aggregators)
	}
	p.Line("On a panic:  %s", cmp.Or(panicModes[h.OnPanic], h.OnPanic))
	if h.Paused {
		p.Line("Actions:     paused; go on with: kubectl epitaph resume")
	} else {
		p.Line("Actions:     not paused")
	}
	rows := [][]string{{"NODE", "AGENT", "SOURCES", "PANICS", "+WORKING"}}
	for _, node := range h.Nodes {
		var working, others []string
		state := node.Value.GetState()
		for _, source := range state.GetSources() {
			if source.GetState() == "ok" {
				working = append(working, source.GetName())
			} else {
				others = append(others, ", "+source.GetName()+" "+source.GetState())
			}
		}
		version := cmp.Or(state.GetVersion(), "absent")
		sources := output.OnlyIf(state != nil, fmt.Sprint(len(working), " ok", strings.Join(others, "")))
		panics := describeCoverage(state.GetCoverage())
		rows = append(rows, []string{node.Value.GetNode(), version, sources, panics, strings.Join(working, ",")})
	}
	if len(rows) > 1 {
		p.Line("")
		p.Table(rows)
	}
	alike := func(f finding) finding { return finding{Part: f.Part, Fault: f.Fault, Remedy: f.Remedy} }
	for _, group := range output.GroupBy(h.Findings, alike) {
		f := group[0]
		label := "Note"
		if f.Fault {
			label = "Problem"
		}
		nodes := output.Distinct(group, func(f finding) string { return f.Node })
		p.Line("")
		p.Line("%s: %s%s", label, f.Part, output.OnlyIf(f.Node != "", " on "+output.JoinFirst(nodes, 5)))
		p.Field("Detail", f.Detail)
		p.Field("Remedy", f.Remedy)
	}
}
