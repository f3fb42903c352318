package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// topOfCluster is how many pods and filesystems a view of the whole cluster shows, without -o wide.
const topOfCluster = 20

func diskCommand(c *cluster) *cobra.Command {
	command := &cobra.Command{
		Use: "disk [NODE]", Short: "Show pods by disk use and growth, the time to eviction and the eviction order", Args: cobra.MaximumNArgs(1), ValidArgsFunction: c.completeNodes(),
		Long: "Without a node, it shows the 20 fullest filesystems and the 20 largest pods of the cluster. -n keeps to one namespace's pods.",
	}
	command.RunE = c.run(func(ctx context.Context, p *printer, args []string) error {
		nodes, err := c.inspect(ctx, &epitaphv1.InspectRequest{Nodes: args, Disk: true})
		if err != nil {
			return err
		}
		var list []message[*epitaphv1.InspectResponse]
		for _, node := range nodes {
			if state := node.GetState(); state == nil && len(args) > 0 {
				return fmt.Errorf("%s: %s; see: kubectl epitaph status", node.GetNode(), node.GetProblem())
			} else if state == nil {
				p.note("%s is left out: %s.", node.GetNode(), node.GetProblem())
			} else if state.Sources, state.Coverage = nil, nil; command.Flag("namespace").Changed {
				state.Pods = slices.DeleteFunc(state.Pods, func(pod *epitaphv1.PodUse) bool { return pod.GetPod().GetNamespace() != c.namespace })
			}
			list = append(list, message[*epitaphv1.InspectResponse]{node})
		}
		if all := len(args) > 0 || p.wide(); !p.data(listOf(list)) {
			printFilesystems(p, nodes, all)
			p.line("")
			printPodUses(p, nodes, all)
		}
		return nil
	})
	c.addAddress(command)
	c.addAllNamespaces(command)
	addOutput(command, "wide")
	return command
}

// onNode is something that a node has reported.
type onNode[T any] struct {
	node string
	use  T
}

func ranked[T any](p *printer, nodes []*epitaphv1.InspectResponse, all bool, of func(*epitaphv1.NodeState) []T, order func(a, b T) int) (uses []onNode[T]) {
	for _, node := range nodes {
		for _, use := range of(node.GetState()) {
			uses = append(uses, onNode[T]{node.GetNode(), use})
		}
	}
	slices.SortStableFunc(uses, func(a, b onNode[T]) int { return order(a.use, b.use) })
	if !all && len(uses) > topOfCluster {
		p.note("These are the first %d of %d; -o wide shows all.", topOfCluster, len(uses))
		return uses[:topOfCluster]
	}
	return uses
}

func printFilesystems(p *printer, nodes []*epitaphv1.InspectResponse, all bool) {
	used := func(fs *epitaphv1.FilesystemUse) float64 {
		return 1 - float64(fs.GetAvailable())/float64(max(fs.GetCapacity(), 1))
	}
	urgency := func(fs *epitaphv1.FilesystemUse) float64 {
		if left := fs.GetTimeLeft(); left != nil {
			return 1 + 1/(1+left.AsDuration().Seconds())
		}
		return used(fs)
	}
	rows := [][]string{{"NODE", "FILESYSTEM", "RESOURCE", "USED", "AVAILABLE", "EVICTS BELOW", "EVICTION IN"}}
	for _, r := range ranked(p, nodes, all, (*epitaphv1.NodeState).GetFilesystems, func(a, b *epitaphv1.FilesystemUse) int { return cmp.Compare(urgency(b), urgency(a)) }) {
		fs := r.use
		amount := text.Bytes
		left := ""
		if fs.GetResource() == wire.Inodes {
			amount = func(n int64) string { return fmt.Sprint(n) }
		}
		if fs.GetTimeLeft() != nil {
			left = cmp.Or(when(fs.GetTimeLeft().AsDuration() <= 0, "now"), text.Span(fs.GetTimeLeft().AsDuration()))
		}
		rows = append(rows, []string{
			r.node, fs.GetFilesystem(), fs.GetResource(), fmt.Sprintf("%.0f%%", 100*used(fs)), amount(fs.GetAvailable()), when(fs.GetThreshold() > 0, amount(fs.GetThreshold())), left,
		})
	}
	p.table(rows)
}

func printPodUses(p *printer, nodes []*epitaphv1.InspectResponse, all bool) {
	size := func(n int64) string { return when(n > 0, text.Bytes(n)) }
	rows := [][]string{{when(len(nodes) > 1, "NODE"), "NAMESPACE", "POD", "HELD", "GROWTH", "REQUEST", "EVICTION ORDER", "MOSTLY IN", "+DELETED OPEN", "+PEAK"}}
	for _, r := range ranked(p, nodes, all, (*epitaphv1.NodeState).GetPods, func(a, b *epitaphv1.PodUse) int { return cmp.Compare(b.GetHeld(), a.GetHeld()) }) {
		use, place := r.use, ""
		if i := slices.IndexFunc(use.GetPlaces(), func(u *epitaphv1.PlaceUse) bool { return u.GetPlace().GetKind() != wire.MemoryEmptyDir }); i >= 0 {
			place = use.GetPlaces()[i].GetPlace().GetKind() + "/" + use.GetPlaces()[i].GetPlace().GetName()
		}
		rows = append(rows, []string{
			r.node, use.GetPod().GetNamespace(), cmp.Or(use.GetPod().GetName(), use.GetPod().GetUid()), text.Bytes(use.GetHeld()), when(use.GetPerSecond() > 0, text.Bytes(use.GetPerSecond())+"/s"),
			size(use.GetRequest()), when(use.GetEvictionRank() > 0, fmt.Sprint(use.GetEvictionRank())), place, size(use.GetDeletedOpen()), size(use.GetPeak()),
		})
	}
	p.table(rows)
	for _, node := range nodes {
		if n := node.GetState().GetPodsLeftOut(); n > 0 {
			p.note("The %d smallest pods of %s are left out.", n, node.GetNode())
		}
	}
}
