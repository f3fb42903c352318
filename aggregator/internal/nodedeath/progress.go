package nodedeath

import (
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/fencing"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

// progress is what the attempts at one last gasp have done so far. It holds at most one node's pods.
type progress struct {
	announced bool

	podsMu sync.Mutex
	pods   map[types.UID]*podProgress
}

// podProgress is that of a pod that has its verdict.
type podProgress struct {
	pod      *corev1.Pod
	denial   string
	recorded bool
}

func (p *progress) addJudged(pod *corev1.Pod) {
	p.podsMu.Lock()
	defer p.podsMu.Unlock()
	if p.pods == nil {
		p.pods = map[types.UID]*podProgress{}
	}
	known := p.pods[pod.UID]
	p.pods[pod.UID] = &podProgress{pod: pod, recorded: known != nil && known.recorded}
}

func (p *progress) isJudged(pod *corev1.Pod) bool {
	p.podsMu.Lock()
	defer p.podsMu.Unlock()
	return p.pods[pod.UID] != nil
}

// addDenial follows addJudged.
func (p *progress) addDenial(pod *corev1.Pod, err error) {
	p.podsMu.Lock()
	defer p.podsMu.Unlock()
	p.pods[pod.UID].denial = fencing.DenialText(err)
}

// maxDenials bounds those that a record quotes.
const maxDenials = 50

// writeDenials says in the record which pods were left.
func (p *progress) writeDenials(r *api.NodeRecord) {
	denied := 0
	for i := range r.Pods {
		if pod := p.pods[r.Pods[i].UID]; pod != nil && pod.denial != "" {
			denied++
			if denied <= maxDenials {
				r.Pods[i].Denial = pod.denial
			}
		}
	}
	if denied > 0 {
		r.OutcomeReason += fmt.Sprintf(" A policy denied a write to %d of the pods, and the sequence went on without it.", denied)
	}
}
