package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// health is what status prints.
type health struct {
	Healthy bool `json:"healthy"`
	Paused  bool `json:"paused"`
	// OnPanic is the aggregator's --on-panic.
	OnPanic          string                                  `json:"onPanic"`
	AggregatorsReady int32                                   `json:"aggregatorsReady"`
	Aggregators      int32                                   `json:"aggregators"`
	Findings         []finding                               `json:"findings"`
	Nodes            []protoJSON[*epitaphv1.InspectResponse] `json:"nodes"`
}

// finding is something that does not work. Fault is false if it never could on that node.
type finding struct {
	Node   string `json:"node,omitempty"`
	Part   string `json:"part"`
	Fault  bool   `json:"fault"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy"`
}

func statusCommand(c *cluster) *cobra.Command {
	command := &cobra.Command{
		Use:               "status [NODE...]",
		Short:             "Check each node's agent, its sources and whether its panic would be heard, and say how to mend them",
		ValidArgsFunction: c.completeNodes(),
		Long: "It exits with 2 if something that should work does not. " +
			"What a node's kernel cannot do is shown, and is no failure.",
		RunE: c.runInstalled(func(ctx context.Context, p *printer, args []string) error {
			h, err := c.health(ctx, args)
			if err != nil {
				return err
			}
			if p.structured() {
				p.encode(h)
			} else {
				h.print(p)
			}
			if !h.Healthy {
				return exitCode(2)
			}
			return nil
		}),
	}
	c.addAddress(command)
	addOutput(command, "wide")
	return command
}

// agentPods returns the agent's pod on each node, or the newest where there are several.
func (c *cluster) agentPods(ctx context.Context) (map[string]*corev1.Pod, error) {
	options := metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=epitaph,app.kubernetes.io/component=agent"}
	pods, err := listAll[corev1.Pod](ctx, c, "v1", c.epitaphNamespace, "pods", options)
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	byNode := map[string]*corev1.Pod{}
	for i := range pods {
		byNode[pods[i].Spec.NodeName] = &pods[i]
	}
	return byNode, c.withInstallHint(err)
}

func (c *cluster) health(ctx context.Context, names []string) (health, error) {
	deployment, deploymentErr := c.AppsV1().Deployments(c.epitaphNamespace).Get(ctx, c.names.Of(wire.Service), metav1.GetOptions{})
	set, setErr := c.AppsV1().DaemonSets(c.epitaphNamespace).Get(ctx, c.names.Of(wire.Agent), metav1.GetOptions{})
	pods, podsErr := c.agentPods(ctx)
	_, pauseErr := c.CoreV1().ConfigMaps(c.epitaphNamespace).Get(ctx, api.PauseConfigMap, metav1.GetOptions{})
	h := health{Paused: pauseErr == nil, Findings: []finding{}}
	if apierrors.IsNotFound(pauseErr) {
		pauseErr = nil
	}
	installErr := c.withInstallHint(cmp.Or(deploymentErr, setErr, pauseErr))
	if err := cmp.Or(installErr, podsErr); err != nil {
		return h, err
	}
	h.OnPanic = panicMode(deployment.Spec.Template.Spec.Containers[0].Args)
	describe := "kubectl -n " + c.epitaphNamespace + " describe "
	h.AggregatorsReady, h.Aggregators = deployment.Status.ReadyReplicas, ptr.Deref(deployment.Spec.Replicas, 1)
	if h.AggregatorsReady < h.Aggregators {
		h.add("", "aggregator", true, fmt.Sprintf("%d of %d replicas are ready", h.AggregatorsReady, h.Aggregators),
			"Each needs a node of its own. See: "+describe+"pods -l app.kubernetes.io/component=aggregator")
	}
	if missing := set.Status.DesiredNumberScheduled - set.Status.CurrentNumberScheduled; missing > 0 {
		h.add("", "agent", true, "the DaemonSet lacks "+plural(int(missing), "pod"), "See: "+describe+"daemonset "+c.names.Of(wire.Agent))
	}
	if err := c.addProblems(ctx, &h); err != nil {
		return h, err
	}
	nodes, err := c.inspect(ctx, &epitaphv1.InspectRequest{Nodes: names}, "")
	if apierrors.IsForbidden(err) {
		return h, err
	}
	if err != nil {
		detail, remedy, _ := strings.Cut(err.Error(), "\n")
		h.add("", "aggregator", true, detail, cmp.Or(remedy, "No verdicts are given until one runs."))
	}
	for _, node := range nodes {
		h.Nodes = append(h.Nodes, protoJSON[*epitaphv1.InspectResponse]{node})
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
			logs := "kubectl -n " + c.epitaphNamespace + " logs " + pod.Name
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

// panicMode reads the aggregator's arguments, of which the last counts.
func panicMode(args []string) string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	mode := flags.String("on-panic", "delete", "")
	_ = flags.Parse(args) // the aggregator itself refuses wrong ones
	return *mode
}

var panicModes = map[string]string{
	"annotate": "annotate (observe): it only reports what it would do",
	"taint":    "taint: it fails the node's pods, and taints the Node",
	"delete":   "delete: it fails the node's pods, and deletes the Node",
}

func (h *health) addSources(node string, state *epitaphv1.NodeState) {
	coverage := state.GetCoverage()
	netconsoleExplained := false
	for _, source := range state.GetSources() {
		name := source.GetName()
		isChannel := slices.ContainsFunc(coverage.GetChannels(), func(c *epitaphv1.Channel) bool {
			return channelSources[c.GetName()] == name
		})
		if source.GetState() == "ok" || isChannel { // addCoverage reports the channels
			continue
		}
		netconsoleExplained = netconsoleExplained || name == "netconsole"
		detail := cmp.Or(source.GetDetail(), source.GetState())
		h.add(node, name, source.GetState() != "unsupported", detail, remedyFor(source))
	}
	h.addCoverage(node, coverage, netconsoleExplained)
}

func (h *health) print(p *printer) {
	if h.Aggregators == 0 && len(h.Nodes) > 0 {
		p.line("Aggregators: outside the cluster")
	} else {
		p.line("Aggregators: %d of %d ready", h.AggregatorsReady, h.Aggregators)
	}
	p.line("On a panic:  %s", cmp.Or(panicModes[h.OnPanic], h.OnPanic))
	if h.Paused {
		p.line("Actions:     paused; go on with: kubectl epitaph resume")
	} else {
		p.line("Actions:     not paused")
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
		sources := onlyIf(state != nil, fmt.Sprint(len(working), " ok", strings.Join(others, "")))
		panics := describeCoverage(state.GetCoverage())
		rows = append(rows, []string{node.Value.GetNode(), version, sources, panics, strings.Join(working, ",")})
	}
	if len(rows) > 1 {
		p.line("")
		p.table(rows)
	}
	alike := func(f finding) finding { return finding{Part: f.Part, Fault: f.Fault, Remedy: f.Remedy} }
	for _, group := range groupBy(h.Findings, alike) {
		f := group[0]
		label := "Note"
		if f.Fault {
			label = "Problem"
		}
		nodes := distinct(group, func(f finding) string { return f.Node })
		p.line("")
		p.line("%s: %s%s", label, f.Part, onlyIf(f.Node != "", " on "+joinFirst(nodes, 5)))
		p.field("Detail", f.Detail)
		p.field("Remedy", f.Remedy)
	}
}
