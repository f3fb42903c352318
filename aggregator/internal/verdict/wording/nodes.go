package wording

import (
	"fmt"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

// Node says why a node died.
func Node(r *api.NodeRecord) string {
	const unproven = "a panic line that anything on it could have sent"
	switch {
	case r.Inferred:
		return `The kernel reported "` + r.Message + `" and fell silent, so a panic is inferred.`
	case r.ReasonCode == api.NodeKernelPanic:
		return `The kernel panicked: "` + r.Message + `".`
	case r.ReasonCode == api.NodeLost:
		return join(removal(r.RemovedBy), reclaim(r.NodeName, evidence.ReclaimIn(r.NodeTaints)))
	case r.ReasonCode != api.NodeRebooted:
		return "The node fell silent after " + unproven + `: "` + r.Message + `".`
	case r.Message != "":
		return "The node rebooted, after " + unproven + `: "` + r.Message + `".`
	}
	return "The node rebooted, and left no word of why."
}

// NodeSurvived takes back the death in a record.
func NodeSurvived(r *api.NodeRecord) string {
	return "The node did not die. It had seemed to: " + Node(r)
}

func removal(by string) string {
	switch by {
	case "":
		return "Something else removed the Node while pods ran on it."
	case evidence.CloudNodeController:
		return "The cloud's node controller removed the Node, because its machine no longer exists."
	}
	return "The Node was removed by " + by + " while pods ran on it."
}

// reclaims have a place for the node's name.
var reclaims = map[evidence.Reclaim]string{
	evidence.Spot:              "The cloud was reclaiming node %s, a spot instance.",
	evidence.Maintenance:       "The cloud had scheduled maintenance of node %s.",
	evidence.SpotOrMaintenance: "The cloud was about to stop node %s, for maintenance or as a spot instance.",
}

func reclaim(node string, why evidence.Reclaim) string {
	return when(why != evidence.NoReclaim, fmt.Sprintf(reclaims[why], node))
}

// podsNode tells a pod's owner of its node's death.
func podsNode(code api.ReasonCode, d cause.NodeDeath) words {
	switch {
	case code == api.NodeLost:
		return says("Node %s was removed from the cluster%s while this pod ran on it.", d.Node, when(d.RemovedBy != "", " by "+d.RemovedBy))
	case code == api.NodeRebooted:
		return says("Node %s rebooted while this pod ran, and left no word of why.", d.Node)
	case d.Inferred:
		return says(`The kernel of node %s reported "%s" and fell silent, so a panic is inferred.`, d.Node, d.Message)
	}
	return says(`The kernel of node %s panicked: "%s".`, d.Node, d.Message)
}
