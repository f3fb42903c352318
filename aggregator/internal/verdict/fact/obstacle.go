package fact

import (
	"cmp"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/obstacle"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Obstacle is what kept a container from running. NeverRan says that none of the pod's had.
type Obstacle struct {
	detail
	*api.Obstacle
	NeverRan bool
}

// obstacleOfStart finds a memory limit that made the runtime fail, or in which no program could have run.
func obstacleOfStart(p *evidence.Pod, c *cause.Cause) *Fact {
	var message string
	if _, ok := c.Detail.(cause.NotStarted); ok {
		message = c.Run.Ended.Message
	} else if c.Code != api.ContainerOOM && !failed(c) {
		return nil
	}
	found := obstacle.MemoryLimit(p.Pod, message, true)
	if found == nil || found.Container != c.Container {
		return nil
	}
	return &Fact{Detail: Obstacle{Obstacle: found}, Strength: Strong, Blames: obstacle.Blames(found), Recorded: &epitaphv1.Facts{Obstacle: found.Proto()}}
}

// obstacleOfWait says what a pod was waiting for when Kubernetes ended it. A deadline is then that obstacle's fault.
func obstacleOfWait(p *evidence.Pod, c *cause.Cause) *Fact {
	if _, withNode := c.NodeDeath(); withNode || !c.Outside || c.Stage != podstate.Ended || c.Code == api.AdmissionRejected {
		return nil
	}
	started := func(container string) bool {
		return p.Any(func(r evidence.Run) bool {
			ran := r.Started() || r.Status.ContainerID != "" || r.Status.RestartCount > 0
			return ran && (container == "" || container == r.Spec.Name)
		})
	}
	var events []obstacle.Event
	for _, event := range p.Events {
		events = append(events, obstacle.Event{Reason: event.Reason, Message: event.Message, Count: event.Count, Last: event.Last})
	}
	found := obstacle.Find(p.Pod, cmp.Or(obstacle.InStatus(p.Pod), p.Obstacle), events, p.End(), started)
	if found == nil {
		return nil
	}
	f := &Fact{
		Detail: Obstacle{Obstacle: found, NeverRan: !started("")}, Strength: Strong,
		Recorded: &epitaphv1.Facts{Obstacle: found.Proto()}, Basis: podstate.Basis{podstate.BasisObstacle},
	}
	if c.Code == api.DeadlineExceeded {
		f.Blames = obstacle.Blames(found)
	}
	return f
}
