package wording

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/kernellog"
	"epitaph.dev/epitaph/internal/obstacle"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func ofFact(f fact.Fact) words {
	before := text.Duration(f.Age) + " before"
	switch d := f.Detail.(type) {
	case fact.Reclaim:
		return says("%s", reclaim(d.Node, d.Why))
	case fact.Suspect:
		return says(`%s "%s" is a suspect: it was running on %d nodes that died this way, which chance does not explain.%s`,
			d.Kind, d.Name, d.Deaths, when(d.Several, " So was another workload."))
	case fact.PossibleSuspect:
		return says(`%s "%s" was running on %d nodes that died this way. It can run on so few that the cause may be those nodes.`,
			d.Kind, d.Name, d.Deaths)
	case fact.ThenRejected:
		return says("The kubelet then refused to run it again (%s: %s).", d.Reason, quote(d.Message))
	case fact.BelongsToNode:
		return says("It belongs to that node, so this is routine.")
	case fact.LoggedError:
		return loggedError(d, f.Age)
	case fact.StillInit:
		return says(`Its init container "%s" had not finished.`, d.Container).
			advises(`Find what init container "%s" was waiting for. The main containers never started.`, d.Container)
	case fact.Activity:
		return activity(d)
	case fact.Shutdown:
		return shutdown(d.Activity)
	case fact.WrongPort:
		return wrongPort(d)
	case fact.FailedConnection:
		return failedConnection(d.Connection, before)
	case fact.HeapAtLimit:
		return heapAtLimit(d)
	case fact.KilledAfterGrace:
		subject := cmp.Or(when(d.Container != "", `Container "`+d.Container+`"`), "It")
		return says("%s did not exit, and was killed %s after %s.", subject, text.Duration(d.Waited), d.Signal)
	case fact.NoHandler:
		return says("Its main %s has no handler for %s, so the kernel dropped that.", process(d.Process), d.Signal).
			advises("To stop cleanly, handle %s, start the program with exec, or run it under an init such as tini.", d.Signal)
	case fact.SlowPreStop:
		return says("Its preStop hook had used up the grace period of %s.", text.Duration(d.Grace)).
			advises("To stop cleanly, shorten the preStop hook or raise terminationGracePeriodSeconds.")
	case fact.Obstacle:
		sentence, advice := obstacle.Explain(d.Obstacle)
		return says("%s%s", when(d.NeverRan, "It never ran. "), sentence).advises("%s", advice)
	case fact.Throttling:
		return says("Its CPU limit of %s had throttled it in %d%% of its periods.", d.Limit, d.Percent).
			advises("Raise or remove the CPU limit of %s, or give the probe a longer timeoutSeconds.", d.Limit)
	case fact.Growth:
		return growth(d)
	case fact.Files:
		return files(d)
	case fact.KernelMemory:
		return says("The kernel held %s of it, for sockets, page tables and the like.", text.Bytes(d.Bytes))
	case fact.StartedByExec:
		return says("An exec, a probe or a hook had started that process.").
			advises("What runs beside the main process shares its limit. Make the probe or hook lighter, or use kubectl debug.")
	case fact.Resized:
		return says("The limit was %s before it was resized.", text.Bytes(d.From)).advises("Put the limit back to %s.", api.Size(d.From))
	case fact.CrashSite:
		return says("%s", crashSite(d.Site))
	case fact.Bystander:
		return bystander(d, before)
	case fact.LimitHit:
		if d.Hit.GetKind() == api.LimitInodes {
			return noInodes(d.Hit)
		}
		w := limitHit(d.Hit)
		return says(`Process "%s" %s, %s the end.`, d.Hit.GetProcess(), w.sentence, before).advises("%s", w.advice)
	case fact.NodeFault:
		return nodeFault(d, before)
	case fact.UnhealthyDevice:
		return says("The kubelet reports its device %s (%s) as unhealthy.", d.ID, d.Resource).
			advises("Have the operator of node %s check that device.", d.Node)
	case fact.NodeCondition:
		return says("Node %s had got the condition %s=%s%s, %s.", d.Node, d.Type, d.Status, when(d.Reason != "", " ("+d.Reason+")"), before)
	case fact.Follows:
		return follows(d, before)
	case fact.Dependency:
		return dependency(d, before)
	case fact.ForeignReason:
		return says(`%s gave the reason "%s".`, text.Clean(cmp.Or(d.Tool, fact.AnotherTool), 128), text.Clean(d.Reason, 300))
	case fact.Unseen:
		return says("No agent saw the end, so this comes from the API alone.")
	}
	return words{}
}

func growth(d fact.Growth) words {
	use := d.Use
	suggested := api.Size(use.GetSuggestedLimitBytes())
	switch shape := use.GetShape(); {
	case shape == api.ShapeLeak:
		perMinute := text.Bytes(use.GetGrowthBytesPerMinute())
		return says("Its use had grown steadily, by %s a minute, as in a leak.", perMinute).
			advises("Find what it keeps. Unless it would soon have levelled off, each %s more of limit only buys a minute.", perMinute)
	case shape == api.ShapeSpike:
		return says("It was a spike: its use had been about %s.", text.Bytes(use.GetUsualBytes())).
			advises("Find the input or step that suddenly took more than %s. The limit must cover that peak, which is not known.",
				text.Bytes(use.GetLimitBytes()-use.GetUsualBytes()))
	case shape == api.ShapeTooSmall && use.GetUsualBytes() > 0:
		return says("It had been running close to that limit, at about %s.", text.Bytes(use.GetUsualBytes())).
			advises("The limit is too small. Raise it to %s.", suggested)
	case shape == api.ShapeTooSmall:
		return says("That was %s after its start.", text.Duration(d.Ran.Round(100*time.Millisecond))).
			advises("The limit is too small for it to get going. Try %s, and measure what it uses.", suggested)
	}
	return words{}
}

func files(d fact.Files) words {
	var sentences []string
	for _, mount := range d.Large {
		sentences = append(sentences, fmt.Sprintf("Files in %s held %s of it.", mountName(mount), text.Bytes(mount.GetUsedBytes())))
	}
	return says("%s", join(sentences...)).
		advises("Files in %s count as memory, until they are deleted. Keep them on a disk, or add their %s to the limit.", mountName(d.Large[0]), text.Bytes(d.Total))
}

// crashSite is empty for nil.
func crashSite(site *epitaphv1.CrashSite) string {
	symbol := when(site.GetSymbol() != "", ", in "+site.GetSymbol())
	return when(site != nil, fmt.Sprintf("The crash was at %s+%#x%s.", site.GetFile(), site.GetOffset(), symbol))
}

func bystander(d fact.Bystander, before string) words {
	child := processNamed(d.GetProcess())
	switch {
	case d.Child && d.Crashed():
		subject := cmp.Or(when(d.InContainer != "", fmt.Sprintf(`In container "%s", %s`, d.InContainer, child)), "Its "+child)
		return says("%s", join(fmt.Sprintf("%s had crashed with %s, %s.", subject, d.GetEnd(), before), crashSite(d.Site))).
			advises("Start with the crash of %s. The exit code may only follow from it.", child)
	case d.Child:
		return says("The kernel had killed its %s for lack of memory, %s.", child, before).
			advises("Start with the memory of %s. The exit may only follow from its loss.", child)
	}
	end := cmp.Or(when(d.Crashed(), "crashed with "+d.GetEnd()), "been killed for lack of memory")
	return says(`Container "%s" had %s, %s.`, d.GetContainer(), end, before).
		advises(`Start with container "%s". This failure may only follow from its end.`, d.GetContainer())
}

func nodeFault(d fact.NodeFault, before string) words {
	what := faultName(d.Fault)
	if d.Own {
		return says("Its process had caused %s, %s.", what, before).
			advises("That Xid points to the program, as for a bad address in a kernel. Run it under compute-sanitizer.")
	}
	ties := map[string]string{
		api.TieProcess: "The node had %s under its process, %s.",
		api.TieVolume:  "The node had %s, which holds one of its volumes, %s.",
		api.TiePackets: "The node had %s, and dropped its packets %s.",
	}
	return says(cmp.Or(ties[d.Fault.GetTie()], "The node had %s, %s, but nothing ties that to this pod."), what, before).
		advises("Nothing in the pod. Retry it, and tell the operator of node %s; see: kubectl epitaph panics", d.Node)
}

func faultName(f *epitaphv1.NodeFault) string {
	on := when(f.GetDevice() != "", " on "+f.GetDevice())
	switch kernellog.Cause(f.GetCause()) {
	case kernellog.GPUFault:
		return "a GPU fault (" + strings.Replace(f.GetKind(), "xid-", "Xid ", 1) + ")" + on
	case kernellog.IOError:
		if f.GetKind() == "timeout" {
			return "an I/O timeout" + on
		}
		return "an I/O error" + on
	case kernellog.ConntrackFull:
		return "a full conntrack table"
	case kernellog.MachineCheck:
		return "a memory error" + on
	default:
		return "a fault (" + f.GetCause() + ")" + on
	}
}
