// Package disk shows what fills the nodes' disks.
package disk

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"

	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// topOfCluster is how many pods and filesystems a view of the whole cluster shows, without -o wide.
const topOfCluster = 20

// Command returns "kubectl epitaph disk".
func Command(c *kube.Cluster) *cobra.Command {
	command := &cobra.Command{
		Use:               "disk [NODE]",
		Short:             "Show pods by disk use and growth, the time to eviction and the eviction order",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: c.CompleteNodes(),
		Long: "Without a node, it shows the 20 fullest filesystems and the 20 largest pods of the cluster. " +
			"-n keeps to one namespace's pods.",
	}
	command.RunE = c.RunInstalled(func(ctx context.Context, p *output.Printer, args []string) error {
		nodes, err := c.Inspect(ctx, &epitaphv1.InspectRequest{Nodes: args, Disk: true}, c.Namespace)
		if err != nil {
			return err
		}
		slices.SortStableFunc(nodes, func(a, b *epitaphv1.InspectResponse) int { return cmp.Compare(urgencyOf(b), urgencyOf(a)) })
		var list []output.ProtoJSON[*epitaphv1.InspectResponse]
		for _, node := range nodes {
			state := node.GetState()
			switch {
			case state == nil && len(args) > 0:
				return fmt.Errorf("%s: %s; see: kubectl epitaph status", node.GetNode(), node.GetProblem())
			case state == nil:
				p.Note("%s is left out: %s.", node.GetNode(), node.GetProblem())
			default:
				state.Sources, state.Coverage = nil, nil
				if command.Flag("namespace").Changed {
					state.Pods = slices.DeleteFunc(state.Pods, func(pod *epitaphv1.PodUse) bool {
						return pod.GetPod().GetNamespace() != c.Namespace
					})
				}
			}
			list = append(list, output.ProtoJSON[*epitaphv1.InspectResponse]{Value: node})
		}
		if p.Structured() {
			p.Encode(output.ListOf(list))
			return nil
		}
		if len(nodes) == 0 {
			p.Note("No pod runs there %s.", c.InNamespace())
			return nil
		}
		all := len(args) > 0 || p.Wide()
		printFilesystems(p, nodes, all)
		p.Line("")
		printPodUses(p, nodes, all)
		return nil
	})
	c.AddAddress(command)
	c.AddAllNamespaces(command)
	output.AddOutput(command, "wide")
	return command
}

// onNode is something that a node has reported.
type onNode[T any] struct {
	node string
	use  T
}

// collect gathers one list from every node's state.
func collect[T any](nodes []*epitaphv1.InspectResponse, list func(*epitaphv1.NodeState) []T) (uses []onNode[T]) {
	for _, node := range nodes {
		for _, use := range list(node.GetState()) {
			uses = append(uses, onNode[T]{node.GetNode(), use})
		}
	}
	return uses
}

// ranked sorts, and keeps the first topOfCluster unless all are wanted.
func ranked[T any](p *output.Printer, uses []onNode[T], all bool, order func(a, b T) int) []onNode[T] {
	slices.SortStableFunc(uses, func(a, b onNode[T]) int { return order(a.use, b.use) })
	if !all && len(uses) > topOfCluster {
		p.Note("These are the first %d of %d; -o wide shows all.", topOfCluster, len(uses))
		return uses[:topOfCluster]
	}
	return uses
}

func used(fs *epitaphv1.FilesystemUse) float64 {
	return 1 - float64(fs.GetAvailable())/float64(max(fs.GetCapacity(), 1))
}

// urgency is the share in use, or above 1 for a filesystem with a forecast.
func urgency(fs *epitaphv1.FilesystemUse) float64 {
	if left := fs.GetTimeLeft(); left != nil {
		return 1 + 1/(1+left.AsDuration().Seconds())
	}
	return used(fs)
}

func urgencyOf(node *epitaphv1.InspectResponse) (most float64) {
	for _, fs := range node.GetState().GetFilesystems() {
		most = max(most, urgency(fs))
	}
	return most
}

// outsideCause is empty unless a filesystem is in trouble, and that is not mostly its pods' doing.
func outsideCause(node string, fs *epitaphv1.FilesystemUse, amount func(int64) string) string {
	const such = "Look for an image pull, a hostPath, a local volume or the system's logs."
	what := fs.GetFilesystem() + " of " + node
	if fs.GetResource() == wire.Inodes {
		what = "the inode table of " + what
	}
	switch outside := fs.GetOutsidePodsPerSecond(); {
	case !fs.GetWarning() && fs.GetTimeLeft() == nil:
	case outside > fs.GetPodsPerSecond():
		return fmt.Sprintf("Growth outside the pods is filling %s, by %s/s. %s", what, amount(outside), such)
	case fs.GetTimeLeft().AsDuration() <= 0 && fs.GetOutsidePods() > (fs.GetCapacity()-fs.GetAvailable())/10*9:
		return fmt.Sprintf("Nearly all that fills %s is outside the pods. %s", what, such)
	}
	return ""
}

func printFilesystems(p *output.Printer, nodes []*epitaphv1.InspectResponse, all bool) {
	rows := [][]string{{"NODE", "FILESYSTEM", "RESOURCE", "USED", "OUTSIDE PODS", "AVAILABLE", "EVICTS BELOW", "EVICTION IN"}}
	mostUrgent := func(a, b *epitaphv1.FilesystemUse) int { return cmp.Compare(urgency(b), urgency(a)) }
	filesystems := collect(nodes, (*epitaphv1.NodeState).GetFilesystems)
	for _, r := range ranked(p, filesystems, all, mostUrgent) {
		fs := r.use
		amount := text.Bytes
		if fs.GetResource() == wire.Inodes {
			amount = func(n int64) string { return fmt.Sprint(n) }
		}
		var left string
		switch timeLeft := fs.GetTimeLeft(); {
		case timeLeft == nil:
		case timeLeft.AsDuration() <= 0:
			left = "now"
		default:
			left = text.Duration(timeLeft.AsDuration())
		}
		percent := fmt.Sprintf("%.0f%%", 100*used(fs))
		threshold := output.OnlyIf(fs.GetThreshold() > 0, amount(fs.GetThreshold()))
		outside := amount(fs.GetOutsidePods()) + output.OnlyIf(fs.GetOutsidePodsPerSecond() > 0, " +"+amount(fs.GetOutsidePodsPerSecond())+"/s")
		if cause := outsideCause(r.node, fs, amount); cause != "" {
			p.Line("%s", cause)
		}
		rows = append(rows, []string{r.node, fs.GetFilesystem(), fs.GetResource(), percent, outside, amount(fs.GetAvailable()), threshold, left})
	}
	p.Table(rows)
}

// largestPlace names where a pod stores the most on disk. The agent sends the places with the largest first.
func largestPlace(use *epitaphv1.PodUse) string {
	for _, at := range use.GetPlaces() {
		if place := at.GetPlace(); place.GetKind() != wire.MemoryEmptyDir {
			return place.GetKind() + "/" + place.GetName()
		}
	}
	return ""
}

// describeLimit is empty for a pod without one.
func describeLimit(limit *epitaphv1.StorageUse) string {
	if limit.GetLimitBytes() <= 0 {
		return ""
	}
	whose := "pod"
	if limit.GetVolume() != "" {
		whose = "emptyDir/" + limit.GetVolume()
	} else if limit.GetContainer() != "" {
		whose = "container/" + limit.GetContainer()
	}
	percent := 100 * float64(wire.Held(limit)) / float64(limit.GetLimitBytes())
	return fmt.Sprintf("%.0f%% of %s (%s)", percent, text.Bytes(limit.GetLimitBytes()), whose)
}

func printPodUses(p *output.Printer, nodes []*epitaphv1.InspectResponse, all bool) {
	size := func(n int64) string { return output.OnlyIf(n > 0, text.Bytes(n)) }
	nodeHeading := output.OnlyIf(len(nodes) > 1, "NODE")
	rows := [][]string{
		{nodeHeading, "NAMESPACE", "POD", "HELD", "GROWTH", "REQUEST", "NEAREST LIMIT", "EVICTION ORDER", "MOSTLY IN", "+DELETED OPEN", "+PEAK"},
	}
	largest := func(a, b *epitaphv1.PodUse) int { return cmp.Compare(b.GetHeld(), a.GetHeld()) }
	pods := collect(nodes, (*epitaphv1.NodeState).GetPods)
	for _, r := range ranked(p, pods, all, largest) {
		use := r.use
		name := cmp.Or(use.GetPod().GetName(), use.GetPod().GetUid())
		growth := output.OnlyIf(use.GetPerSecond() > 0, text.Bytes(use.GetPerSecond())+"/s")
		rank := output.OnlyIf(use.GetEvictionRank() > 0, fmt.Sprint(use.GetEvictionRank()))
		rows = append(rows, []string{
			r.node, use.GetPod().GetNamespace(), name, text.Bytes(use.GetHeld()), growth,
			size(use.GetRequest()), describeLimit(use.GetLimit()), rank, largestPlace(use), size(use.GetDeletedOpen()), size(use.GetPeak()),
		})
	}
	p.Table(rows)
	for _, node := range nodes {
		if n := node.GetState().GetPodsLeftOut(); n > 0 {
			p.Note("The %d smallest pods of %s are left out.", n, node.GetNode())
		}
	}
}
