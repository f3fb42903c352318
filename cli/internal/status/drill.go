package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// DrillCommand returns "kubectl epitaph drill".
func DrillCommand(c *kube.Cluster) *cobra.Command {
	var selector string
	command := &cobra.Command{
		Use:   "drill NODE | -l SELECTOR",
		Short: "Prove that a node's panic would be heard, and say what would then happen; it changes nothing",
		Long:  "Each node sends a test message the way that its last gasp would take. It exits with 2 if one does not arrive.",
		Args: func(_ *cobra.Command, args []string) error {
			if selector == "" && len(args) != 1 || selector != "" && len(args) != 0 {
				return errors.New("drill takes a node's name, or -l SELECTOR")
			}
			return nil
		},
		ValidArgsFunction: c.CompleteNodes(),
		RunE: c.RunInstalled(func(ctx context.Context, p *output.Printer, args []string) error {
			if selector != "" {
				return drillSelected(ctx, c, p, selector)
			}
			return drillOne(ctx, c, p, args[0])
		}),
	}
	command.Flags().StringVarP(&selector, "selector", "l", "", "a selector on the Nodes' labels")
	c.AddAddress(command)
	output.AddOutput(command)
	return command
}

// notHeard is the exit status.
const notHeard cmdline.ExitCode = 2

// drillsAtOnce leaves half of what the aggregator allows to others.
const drillsAtOnce = 2

// drilled is one node's drill. It has either a result or an error.
type drilled struct {
	Node   string                                      `json:"node"`
	Result *output.ProtoJSON[*epitaphv1.DrillResponse] `json:"result,omitempty"`
	Error  string                                      `json:"error,omitempty"`
}

func drill(ctx context.Context, c *kube.Cluster, nodes []string) ([]drilled, error) {
	a, err := c.Access(ctx, "")
	if err != nil {
		return nil, err
	}
	all := make([]drilled, len(nodes))
	err = c.WithAggregator(ctx, a, func(ctx context.Context, connection *grpc.ClientConn) error {
		var group errgroup.Group
		group.SetLimit(drillsAtOnce)
		for i, node := range nodes {
			group.Go(func() error {
				result, err := epitaphv1.NewDrillServiceClient(connection).Drill(ctx, &epitaphv1.DrillRequest{Node: node})
				all[i] = drilled{Node: node, Error: status.Convert(err).Message()}
				if err == nil {
					all[i].Result = &output.ProtoJSON[*epitaphv1.DrillResponse]{Value: result}
				}
				return ctx.Err()
			})
		}
		return group.Wait()
	})
	return all, err
}

func drillOne(ctx context.Context, c *kube.Cluster, p *output.Printer, node string) error {
	all, err := drill(ctx, c, []string{node})
	if err != nil {
		return err
	}
	result := all[0].Result
	switch {
	case result == nil:
		return fmt.Errorf("%s: %s", node, all[0].Error)
	case p.Structured():
		p.Encode(result)
	default:
		printDrill(p, node, result.Value)
	}
	if !result.Value.GetHeard() {
		return notHeard
	}
	return nil
}

func drillSelected(ctx context.Context, c *kube.Cluster, p *output.Printer, selector string) error {
	var names []string
	err := kube.EachItem(ctx, c, "v1", "", "nodes", metav1.ListOptions{LabelSelector: selector}, func(node metav1.PartialObjectMetadata) error {
		names = append(names, node.Name)
		return nil
	})
	if err != nil {
		return kube.WithPermissionHint("the right to list Nodes", err)
	}
	if len(names) == 0 {
		return fmt.Errorf("no Node matches %s; see: kubectl get nodes --show-labels", selector)
	}
	all, err := drill(ctx, c, names)
	if err != nil {
		return err
	}
	rows := [][]string{{"NODE", "ITS PANIC", "THEN"}}
	var unheard error
	for _, d := range all {
		row := []string{d.Node, "is not known", d.Error}
		if d.Result != nil {
			result := d.Result.Value
			then := cmp.Or(output.OnlyIf(result.GetHeard(), drillOutcomes[api.Outcome(result.GetOutcome())]), "see: kubectl epitaph drill "+d.Node)
			row = []string{d.Node, prospect(result) + " be heard", then}
		}
		if d.Result == nil || !d.Result.Value.GetHeard() {
			unheard = notHeard
		}
		rows = append(rows, row)
	}
	if p.Structured() {
		p.Encode(output.ListOf(all))
	} else {
		p.Table(rows)
	}
	return unheard
}

var drillOutcomes = map[api.Outcome]string{
	api.OutcomeDeleted:   "the Node would be deleted",
	api.OutcomeTainted:   "the Node would be tainted out of service",
	api.OutcomeAnnotated: "the panic would be recorded, and the Node left as it is",
}

var drillActions = map[string]string{
	"FailedAndDeleted": "failed and deleted",
	"Failed":           "failed, and left for its owner to read",
	"Deleted":          "deleted, so that its owner counts no failure",
	"Annotated":        "given its verdict, and left to Kubernetes",
}

func printDrill(p *output.Printer, node string, result *epitaphv1.DrillResponse) {
	p.Line("A panic of %s %s be heard.", node, prospect(result))
	p.Field("Agent", result.GetProblem())
	for _, channel := range result.GetCoverage().GetChannels() {
		p.Line("  %-12s%s", channel.GetName()+":", describeTest(channel, result.GetHeard()))
	}
	for _, risk := range result.GetCoverage().GetRisks() {
		p.Field("Risk", cmp.Or(riskRemedies[risk], risk))
	}
	p.Line("")
	if !result.GetHeard() {
		p.Line("Without a last gasp nothing is deleted or tainted. Its pods would get their verdicts once it has rebooted or is removed.")
		return
	}
	p.Line("If it then stayed silent, %s.", cmp.Or(drillOutcomes[api.Outcome(result.GetOutcome())], result.GetOutcome()))
	p.Field("Why", result.GetOutcomeReason())
	p.Field("Budget", "room for "+output.Plural(int(result.GetBudgetLeft()), "more node"))
	rows := [][]string{{"NAMESPACE", "POD", "WORKLOAD", "WOULD BE"}}
	for _, pod := range result.GetPods() {
		workload := pod.GetWorkload().GetKind() + "/" + pod.GetWorkload().GetName()
		action := cmp.Or(drillActions[pod.GetAction()], pod.GetAction())
		rows = append(rows, []string{pod.GetPod().GetNamespace(), pod.GetPod().GetName(), workload, action})
	}
	p.Line("")
	p.Table(rows)
}

// prospect is open where eBPF is armed behind a device that defers its packets.
func prospect(result *epitaphv1.DrillResponse) string {
	untestable := func(channel *epitaphv1.Channel) bool {
		reason := wire.Reason(channel.GetReason())
		return channel.GetName() == wire.EBPF && (reason == wire.ReasonTunnel || reason == wire.ReasonOpenVSwitch)
	}
	switch {
	case result.GetHeard():
		return "would"
	case slices.ContainsFunc(result.GetCoverage().GetChannels(), untestable):
		return "may not"
	default:
		return "would not"
	}
}

// describeTest gives remedies only where no channel works.
func describeTest(channel *epitaphv1.Channel, heard bool) string {
	switch {
	case channel.GetTested():
		return "a test has just arrived"
	case channel.GetState() != wire.Proven:
		return channel.GetWhy() + output.OnlyIf(!heard, ". "+channelRemedies[wire.Reason(channel.GetReason())])
	case heard:
		return "proven by an earlier test"
	}
	return "an earlier test arrived, but not this one. " + allowPort
}
