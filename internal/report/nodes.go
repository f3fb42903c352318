package report

import (
	"cmp"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// A node is named if at least leastDeaths pods died on it, and chance would give any of the nodes that many less often than falseAlarm.
const leastDeaths, falseAlarm = 3, 0.01

// Node is one on which more pods died than its share explains.
type Node struct {
	Name string `json:"name"`
	// Pods counts a crash loop once.
	Pods     int     `json:"pods"`
	Expected float64 `json:"expected"`
}

// Placement is where a pod is, or was.
type Placement struct {
	Namespace string
	Pod       types.UID
	// Controller is empty for a pod without one.
	Controller types.UID
	Node       string
}

// peers are the pods of one controller. A pod may claim any owner, so that of another namespace makes it no peer.
type peers struct {
	namespace  string
	controller types.UID
}

func (p Placement) peers() peers { return peers{p.Namespace, cmp.Or(p.Controller, p.Pod)} }

// everyone names all pods.
var everyone = peers{}

// spread counts pods by node.
type spread map[string]float64

// deadlyNodes compares each death with where it could have happened. A workload's own failure could have happened on any of
// its pods, so a broken Job does not make its nodes look bad. A death by a node or a neighbor could have hit any pod. An
// operator's decision says nothing about the node.
func deadlyNodes(all []deaths, living []Placement) []Node {
	placements := map[types.UID]Placement{}
	for _, p := range living {
		placements[p.Pod] = p
	}
	dead := map[Placement]api.Fault{}
	for _, d := range all {
		r := &d.of.Record
		p := Placement{Namespace: d.of.Namespace, Pod: r.PodUID, Node: r.NodeName}
		if controller := r.OwnController(); controller != nil {
			p.Controller = controller.UID
		}
		if p.Node != "" && !d.trimmed && d.Fault != api.FaultOperator {
			placements[p.Pod] = p
			dead[p] = d.Fault
		}
	}
	observed := spread{}
	deathsAmong := map[peers]float64{}
	for p, fault := range dead {
		observed[p.Node]++
		if fault == api.FaultNode || fault == api.FaultNeighbor {
			deathsAmong[everyone]++
			// As pods of the node, these would explain themselves. One stands for them all.
			delete(placements, p.Pod)
			placements[types.UID(p.Node)] = Placement{Pod: types.UID(p.Node), Node: p.Node}
		} else {
			deathsAmong[p.peers()]++
		}
	}

	expected := shareOut(deathsAmong, placements)
	nodes := []Node{}
	for name, count := range observed {
		if count >= leastDeaths && chanceOfAtLeast(count, expected[name])*float64(len(expected)) < falseAlarm {
			nodes = append(nodes, Node{name, int(count), expected[name]})
		}
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Or(cmp.Compare(b.Pods, a.Pods), cmp.Compare(a.Name, b.Name)) })
	return nodes
}

// shareOut spreads the deaths among some peers evenly over those pods. The result has every node that has a pod.
func shareOut(deathsAmong map[peers]float64, placements map[types.UID]Placement) spread {
	sizes := map[peers]float64{everyone: float64(len(placements))}
	for _, p := range placements {
		sizes[p.peers()]++
	}
	expected := spread{}
	for _, p := range placements {
		expected[p.Node] += deathsAmong[everyone]/sizes[everyone] + deathsAmong[p.peers()]/sizes[p.peers()]
	}
	return expected
}

// chanceOfAtLeast bounds a Poisson distribution's tail from above, by a geometric series.
func chanceOfAtLeast(count, mean float64) float64 {
	if count <= mean {
		return 1
	}
	logFactorial, _ := math.Lgamma(count + 1)
	exactly := math.Exp(count*math.Log(mean) - mean - logFactorial)
	return exactly / (1 - mean/(count+1))
}
