package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// DrillCommand returns "kubectl epitaph drill".
func DrillCommand(c *kube.Cluster) *cobra.Command {
	command := &cobra.Command{
		Use:               "drill NODE",
		Short:             "Prove that a node's panic would be heard, and say what would then happen; it changes nothing",
		Long:              "The node sends a test message the way that its last gasp would take. It exits with 2 if that does not arrive.",
		Args:              cmdline.OneArgument("a node's name"),
		ValidArgsFunction: c.CompleteNodes(),
		RunE: c.RunInstalled(func(ctx context.Context, p *output.Printer, args []string) error {
			result, err := drill(ctx, c, args[0])
			if err != nil {
				return err
			}
			if p.Structured() {
				p.Encode(output.ProtoJSON[*epitaphv1.DrillResponse]{Value: result})
			} else {
				printDrill(p, args[0], result)
			}
			if !result.GetHeard() {
				return cmdline.ExitCode(2)
			}
			return nil
		}),
	}
	c.AddAddress(command)
	output.AddOutput(command)
	return command
}

func drill(ctx context.Context, c *kube.Cluster, node string) (result *epitaphv1.DrillResponse, err error) {
	a, err := c.Access(ctx, "")
	if err != nil {
		return nil, err
	}
	err = c.WithAggregator(ctx, a, func(ctx context.Context, connection *grpc.ClientConn) error {
		result, err = epitaphv1.NewDrillServiceClient(connection).Drill(ctx, &epitaphv1.DrillRequest{Node: node})
		if err != nil {
			return fmt.Errorf("%s: %s", node, status.Convert(err).Message())
		}
		return nil
	})
	return result, err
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
