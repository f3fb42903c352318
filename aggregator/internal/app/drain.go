package app

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// onlyNodeLabel takes a pod out of the aggregators' disruption budget. In a cluster of one node the second replica is
// never scheduled, and no fixed budget can tell that from a replica that has just been evicted.
const onlyNodeLabel = "epitaph.dev/only-node"

const nodeCountInterval = 5 * time.Second

// keepDrainable has the aggregators' pods carry that label while there is one Node, until the context ends.
func (a *Aggregator) keepDrainable(ctx context.Context) error {
	var labelled *bool // nil until the pods have been looked at
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		only := a.cache.NodeCount() == 1
		if labelled != nil && *labelled == only {
			return
		}
		if err := a.labelReplicas(ctx, only); err == nil {
			labelled = &only
		} else if ctx.Err() == nil {
			slog.Warn("cannot fit the disruption budget to the number of nodes yet", "error", err)
		}
	}, nodeCountInterval)
	return nil
}

func (a *Aggregator) labelReplicas(ctx context.Context, only bool) error {
	const aggregators = "app.kubernetes.io/name=epitaph,app.kubernetes.io/component=aggregator"
	pods, err := a.clients.events.PodsLabelled(ctx, a.options.Namespace, aggregators)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if _, has := pod.Labels[onlyNodeLabel]; has != only && pod.Spec.NodeName != "" {
			if err := a.clients.events.SetPodLabel(ctx, pod, onlyNodeLabel, only); err != nil {
				return err
			}
		}
	}
	return nil
}
