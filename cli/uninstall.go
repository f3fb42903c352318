package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// uninstallFlag makes an agent clean its node, and be Ready once it has.
const uninstallFlag = "--uninstall"

func uninstallCommand(c *cluster) *cobra.Command {
	var (
		dryRun  bool
		timeout time.Duration
	)
	command := &cobra.Command{
		Use: "uninstall", Short: "Stop Epitaph, and clear its netconsole targets, taints and provisional conditions", Args: cobra.NoArgs,
		Long: "It scales the aggregator to zero, and has each agent clean its node. It exits with 2 after listing nodes that it could not reach, and can be run again.\n" +
			"The records and the manifests stay until kubectl delete -k. Applying the manifests again undoes it, so suspend GitOps first.",
		RunE: c.run(func(ctx context.Context, p *printer, _ []string) error {
			if err := c.demandInstalled(ctx); err != nil {
				return err
			}
			return needs("the rights of a cluster administrator", uninstall{c, p, dryRun, timeout}.run(ctx))
		}),
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be done")
	command.Flags().DurationVar(&timeout, "timeout", 5*time.Minute, "how long to wait for the aggregators, and then for the agents")
	return command
}

type uninstall struct {
	*cluster
	p       *printer
	dryRun  bool
	timeout time.Duration
}

func (u uninstall) did(format string, args ...any) {
	u.p.line(format+when(u.dryRun, " (dry run)"), args...)
}

func (u uninstall) dry() []string { return strings.Fields(when(u.dryRun, metav1.DryRunAll)) }

// await gives up without an error.
func (u uninstall) await(ctx context.Context, done wait.ConditionWithContextFunc) error {
	err := wait.PollUntilContextTimeout(ctx, 2*time.Second, u.timeout, true, func(context.Context) (bool, error) { return done(ctx) })
	if wait.Interrupted(err) {
		return ctx.Err()
	}
	return err
}

// run stops the aggregator first, so that nothing puts back what is cleared.
func (u uninstall) run(ctx context.Context) error {
	if err := u.stopAggregators(ctx); err != nil {
		return err
	}
	if err := errors.Join(u.clearTaints(ctx), u.clearPods(ctx)); err != nil {
		return err
	}
	unreached, err := u.cleanNodes(ctx)
	if err != nil || u.dryRun {
		return err
	}
	if len(unreached) > 0 {
		u.p.line("Could not reach %s. On each, the netconsole targets stay until it reboots or its agent runs again:", count(len(unreached), "node"))
		for _, node := range unreached {
			u.p.line("  %s", node)
		}
		return exitCode(2)
	}
	u.p.line("Every node is clean. To remove the rest, with the records: kubectl delete -k deploy/base")
	return nil
}

func (u uninstall) stopAggregators(ctx context.Context) error {
	_, err := u.AppsV1().Deployments(u.home).Patch(ctx, wire.Service, types.MergePatchType, []byte(`{"spec": {"replicas": 0}}`), metav1.PatchOptions{DryRun: u.dry()})
	if err != nil {
		return err
	}
	u.did("Scaled the aggregator to zero")
	if u.dryRun {
		return nil
	}
	var running []corev1.Pod
	err = u.await(ctx, func(ctx context.Context) (_ bool, err error) {
		running, err = listAll[corev1.Pod](ctx, u.cluster, "v1", u.home, "pods", metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=aggregator", FieldSelector: "status.phase=Running"})
		return len(running) == 0, err
	})
	for _, pod := range running {
		u.p.note("%s on %s has not stopped. If it is alive, run this again once it has.", pod.Name, pod.Spec.NodeName)
	}
	return err
}

func (u uninstall) clearTaints(ctx context.Context) error {
	nodes, err := listAll[corev1.Node](ctx, u.cluster, "v1", "", "nodes", metav1.ListOptions{})
	for _, listed := range nodes {
		if !slices.ContainsFunc(listed.Spec.Taints, api.IsOurs) {
			continue
		}
		err = errors.Join(err, settle(func() error {
			node, err := u.CoreV1().Nodes().Get(ctx, listed.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, api.IsOurs)
			_, err = u.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{DryRun: u.dry()})
			if err == nil {
				u.did("Removed Epitaph's taint from %s", node.Name)
			}
			return err
		}))
	}
	return err
}

// settle repeats a change that met a conflict. An object that is gone needs none.
func settle(change func() error) error {
	if err := retry.RetryOnConflict(retry.DefaultBackoff, change); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// provisional is a condition or a verdict on a pod that lives on, which the aggregator would have had to take back.
func provisional(pod *corev1.Pod) bool {
	reason := podstate.Condition(pod, api.RetryableCondition).Reason
	return !wire.Finished(pod) && (reason == api.SilentReason || pod.DeletionTimestamp == nil && (reason == string(api.NodeLost) || pod.Annotations[api.RemedyBasisAnnotation] != ""))
}

func (u uninstall) clearPods(ctx context.Context) error {
	return eachItem(ctx, u.cluster, "v1", "", "pods", metav1.ListOptions{}, func(listed corev1.Pod) error {
		if !provisional(&listed) {
			return nil
		}
		return settle(func() error {
			pod, err := u.CoreV1().Pods(listed.Namespace).Get(ctx, listed.Name, metav1.GetOptions{})
			if err != nil || !provisional(pod) {
				return err
			}
			pod.Status.Conditions = slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == api.RetryableCondition })
			for _, key := range podstate.RemedyKeys(pod) {
				delete(pod.Annotations, key)
			}
			_, err = u.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{DryRun: u.dry()})
			if err == nil {
				u.did("Removed the provisional condition from %s/%s", pod.Namespace, pod.Name)
			}
			return err
		})
	})
}

// cleanNodes goes through the DaemonSet, and so needs no aggregator, no exec and no route to the nodes.
func (u uninstall) cleanNodes(ctx context.Context) (unreached []string, err error) {
	sets := u.AppsV1().DaemonSets(u.home)
	before, err := u.agentPods(ctx)
	if err != nil {
		return nil, err
	}
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		set, err := sets.Get(ctx, agentName, metav1.GetOptions{})
		if err != nil || cleans(&set.Spec.Template.Spec) {
			return err
		}
		agent := &set.Spec.Template.Spec.Containers[0]
		agent.Args = append(agent.Args, uninstallFlag)
		set.Spec.UpdateStrategy = appsv1.DaemonSetUpdateStrategy{RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromString("100%"))}}
		_, err = sets.Update(ctx, set, metav1.UpdateOptions{DryRun: u.dry()})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("tell the agents: %w", err)
	}
	u.did("Told the agents on %s to remove their netconsole targets and spools", count(len(before), "node"))
	if u.dryRun {
		return nil, nil
	}
	err = u.await(ctx, func(ctx context.Context) (bool, error) {
		now, err := u.agentPods(ctx)
		maps.Copy(before, now)
		unreached = nil
		for node, pod := range before {
			if node != "" && (!cleans(&pod.Spec) || podstate.Condition(pod, corev1.PodReady).Status != corev1.ConditionTrue) {
				unreached = append(unreached, node)
			}
		}
		slices.Sort(unreached)
		return len(unreached) == 0, err
	})
	return unreached, err
}

func cleans(spec *corev1.PodSpec) bool {
	return slices.Contains(spec.Containers[0].Args, uninstallFlag)
}
