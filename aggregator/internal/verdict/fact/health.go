package fact

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/internal/podstate"
)

// What other agents have said of the node's health. Neither tells who caused the trouble, so neither blames anybody.
type (
	// UnhealthyDevice is one that the container had, by the word of its plugin or driver.
	UnhealthyDevice struct {
		detail
		Resource, ID, Node string
	}
	// NodeCondition is a problem that node-problem-detector or a cloud's agent has raised. Its message is left out, since
	// that can quote another tenant's process.
	NodeCondition struct {
		detail
		Node, Type, Status, Reason string
	}
)

// conditionWithin is how long before a death a condition can have been raised.
const conditionWithin = 10 * time.Minute

func unhealthyDevice(p *evidence.Pod, c *cause.Cause) *Fact {
	if !failed(c) || c.Run.Status == nil {
		return nil
	}
	for _, status := range c.Run.Status.AllocatedResourcesStatus {
		for _, device := range status.Resources {
			if device.Health == corev1.ResourceHealthStatusUnhealthy {
				found := UnhealthyDevice{Resource: string(status.Name), ID: string(device.ResourceID), Node: p.Spec.NodeName}
				return &Fact{Detail: found, Strength: Standing, Basis: podstate.Basis{podstate.BasisDevice}}
			}
		}
	}
	return nil
}

// nodeCondition takes the latest. It passes over a death that is routine, or that the pod's own limit explains.
func nodeCondition(p *evidence.Pod, c *cause.Cause) (latest *Fact) {
	fromOutside := c.Blames.IsOutside() || c.Blames == "" && c.Code.Info().Fault.IsOutside()
	if p.Node == nil || c.Routine || !failed(c) && !fromOutside {
		return nil
	}
	end := timeOfDeath(p, c)
	for _, raised := range p.Node.Status.Conditions {
		age := end.Sub(raised.LastTransitionTime.Time)
		if evidence.IsProblem(p.Node, raised) && age >= 0 && age <= conditionWithin && (latest == nil || age < latest.Age) {
			found := NodeCondition{Node: p.Node.Name, Type: string(raised.Type), Status: string(raised.Status), Reason: raised.Reason}
			latest = &Fact{Detail: found, Age: age, Basis: podstate.Basis{podstate.BasisCondition}}
		}
	}
	return latest
}

// timeOfDeath is zero for a death that nothing dates yet.
func timeOfDeath(p *evidence.Pod, c *cause.Cause) time.Time {
	if death, _ := c.NodeDeath(); death.Record != nil {
		return death.Time()
	}
	if c.Run.Ended != nil {
		return c.Run.Ended.FinishedAt.Time
	}
	return p.End()
}
