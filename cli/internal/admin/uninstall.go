package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/apiretry"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// uninstallFlag makes an agent clean its node, and be Ready once it has.
const uninstallFlag = "--uninstall"

// UninstallCommand returns "kubectl epitaph uninstall".
func UninstallCommand(c *kube.Cluster) *cobra.Command {
	var (
		dryRun  bool
		timeout time.Duration
	)
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Stop Epitaph, and clear its netconsole targets, taints and provisional conditions",
		Args:  cobra.NoArgs,
		Long: "It scales the aggregator to zero, and has each agent clean its node. " +
			"It exits with 2 after listing nodes that it could not reach, and can be run again.\n" +
			"The records and the manifests stay until kubectl delete -k. Applying the manifests again undoes it, so suspend GitOps first.",
		RunE: c.RunInstalled(func(ctx context.Context, p *output.Printer, _ []string) error {
			if err := c.RequireInstalled(ctx); err != nil {
				return err
			}
			u := uninstall{Cluster: c, p: p, dryRun: dryRun, timeout: timeout}
			err := u.run(ctx)
			return kube.WithPermissionHint("the rights of a cluster administrator", err)
		}),
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be done")
	command.Flags().DurationVar(&timeout, "timeout", 5*time.Minute, "how long to wait for the aggregators, and then for the agents")
	return command
}

type uninstall struct {
	*kube.Cluster
	p       *output.Printer
	dryRun  bool
	timeout time.Duration
}

func (u uninstall) report(format string, args ...any) {
	u.p.Line(format+output.OnlyIf(u.dryRun, " (dry run)"), args...)
}

func (u uninstall) patchOptions() metav1.PatchOptions {
	if u.dryRun {
		return metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
	}
	return metav1.PatchOptions{}
}

// await polls until done. Reaching the timeout is no error.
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
	taintsErr := u.clearTaints(ctx)
	podsErr := u.clearPods(ctx)
	if err := errors.Join(taintsErr, podsErr); err != nil {
		return err
	}
	unreached, err := u.cleanNodes(ctx)
	if err != nil || u.dryRun {
		return err
	}
	if len(unreached) > 0 {
		u.p.Line("Could not reach %s. On each, the netconsole targets stay until it reboots or its agent runs again:",
			output.Plural(len(unreached), "node"))
		for _, node := range unreached {
			u.p.Line("  %s", node)
		}
		return cmdline.ExitCode(2)
	}
	u.p.Line("Every node is clean. To remove the rest, with the records: kubectl delete -k, or helm uninstall")
	return nil
}

func (u uninstall) stopAggregators(ctx context.Context) error {
	patch := []byte(`{"spec": {"replicas": 0}}`)
	deployments := u.AppsV1().Deployments(u.EpitaphNamespace)
	_, err := deployments.Patch(ctx, u.Names.Of(wire.Service), types.MergePatchType, patch, u.patchOptions())
	if err != nil {
		return err
	}
	u.report("Scaled the aggregator to zero")
	if u.dryRun {
		return nil
	}
	var running []corev1.Pod
	options := metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=aggregator", FieldSelector: "status.phase=Running"}
	err = u.await(ctx, func(ctx context.Context) (_ bool, err error) {
		running, err = kube.ListAll[corev1.Pod](ctx, u.Cluster, "v1", u.EpitaphNamespace, "pods", options)
		return len(running) == 0, err
	})
	for _, pod := range running {
		u.p.Note("%s on %s has not stopped. If it is alive, run this again once it has.", pod.Name, pod.Spec.NodeName)
	}
	return err
}

func (u uninstall) clearTaints(ctx context.Context) error {
	nodes, err := kube.ListAll[corev1.Node](ctx, u.Cluster, "v1", "", "nodes", metav1.ListOptions{})
	for _, listed := range nodes {
		if !slices.ContainsFunc(listed.Spec.Taints, api.IsOurs) {
			continue
		}
		nodeErr := retryUpdate(func() error {
			node, err := u.CoreV1().Nodes().Get(ctx, listed.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			_, err = u.CoreV1().Nodes().Patch(ctx, node.Name, types.JSONPatchType, untaintPatch(node), u.patchOptions())
			if err == nil {
				u.report("Removed Epitaph's taint from %s", node.Name)
			}
			return err
		})
		err = errors.Join(err, nodeErr)
	}
	return err
}

func untaintPatch(node *corev1.Node) []byte {
	patch := newNodePatch(node)
	for i, taint := range slices.Backward(node.Spec.Taints) {
		if api.IsOurs(taint) {
			patch.remove(fmt.Sprint("/spec/taints/", i))
		}
	}
	return encode(patch)
}

// retryUpdate repeats a write that met a conflict, and ignores an object that is gone.
func retryUpdate(update func() error) error {
	err := apiretry.OnConflict(update)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// provisional reports whether a pod that has not ended has a condition or a verdict that the aggregator might have withdrawn.
func provisional(pod *corev1.Pod) bool {
	if wire.Finished(pod) {
		return false
	}
	reason := podstate.Condition(pod, api.RetryableCondition).Reason
	if reason == api.SilentReason {
		return true
	}
	awaitsDeletion := reason == string(api.NodeLost) || podstate.Evicting(pod)
	return awaitsDeletion && pod.DeletionTimestamp == nil
}

func withoutProvisional(pod *corev1.Pod) *corev1.Pod {
	marks := podstate.EndMarks(pod)
	pod = pod.DeepCopy()
	pod.Status.Conditions = slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return slices.Contains(marks.Conditions, c.Type)
	})
	for _, key := range marks.Annotations {
		delete(pod.Annotations, key)
	}
	return pod
}

func (u uninstall) clearPods(ctx context.Context) error {
	return kube.EachItem(ctx, u.Cluster, "v1", "", "pods", metav1.ListOptions{}, func(listed corev1.Pod) error {
		if !provisional(&listed) {
			return nil
		}
		return retryUpdate(func() error {
			pod, err := u.CoreV1().Pods(listed.Namespace).Get(ctx, listed.Name, metav1.GetOptions{})
			if err != nil || !provisional(pod) {
				return err
			}
			patch, err := patchBetween(pod, withoutProvisional(pod))
			if err != nil {
				return err
			}
			_, err = u.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, u.patchOptions(), "status")
			if err == nil {
				u.report("Removed the provisional condition from %s/%s", pod.Namespace, pod.Name)
			}
			return err
		})
	})
}

// cleanNodes adds uninstallFlag to the DaemonSet, and so needs no aggregator, no exec and no route to the nodes.
func (u uninstall) cleanNodes(ctx context.Context) (unreached []string, err error) {
	sets := u.AppsV1().DaemonSets(u.EpitaphNamespace)
	before, err := u.AgentPods(ctx)
	if err != nil {
		return nil, err
	}
	err = apiretry.OnConflict(func() error {
		set, err := sets.Get(ctx, u.Names.Of(wire.Agent), metav1.GetOptions{})
		if err != nil || hasUninstallFlag(&set.Spec.Template.Spec) {
			return err
		}
		patch, err := patchBetween(set, cleaningAgents(set))
		if err != nil {
			return err
		}
		_, err = sets.Patch(ctx, u.Names.Of(wire.Agent), types.StrategicMergePatchType, patch, u.patchOptions())
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("tell the agents: %w", err)
	}
	u.report("Told the agents on %s to remove their netconsole targets and spools", output.Plural(len(before), "node"))
	if u.dryRun {
		return nil, nil
	}
	err = u.await(ctx, func(ctx context.Context) (bool, error) {
		now, err := u.AgentPods(ctx)
		maps.Copy(before, now)
		unreached = nil
		for node, pod := range before {
			cleaned := hasUninstallFlag(&pod.Spec) && podstate.Condition(pod, corev1.PodReady).Status == corev1.ConditionTrue
			if node != "" && !cleaned {
				unreached = append(unreached, node)
			}
		}
		slices.Sort(unreached)
		return len(unreached) == 0, err
	})
	return unreached, err
}

func cleaningAgents(set *appsv1.DaemonSet) *appsv1.DaemonSet {
	set = set.DeepCopy()
	agent := &set.Spec.Template.Spec.Containers[0]
	agent.Args = append(agent.Args, uninstallFlag)
	allAtOnce := &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromString("100%"))}
	set.Spec.UpdateStrategy = appsv1.DaemonSetUpdateStrategy{Type: appsv1.RollingUpdateDaemonSetStrategyType, RollingUpdate: allAtOnce}
	return set
}

func hasUninstallFlag(spec *corev1.PodSpec) bool {
	return slices.Contains(spec.Containers[0].Args, uninstallFlag)
}
