package panics

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8sretry "k8s.io/client-go/util/retry"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

// markNode annotates the Node, and leaves it with the named taint of ours, or with none.
func (a *attempt) markNode(ctx context.Context, taint string) error {
	annotations := map[string]string{api.NodeReasonAnnotation: a.stored.Record.Reason, api.NodeCallerAnnotation: "unknown"}
	if a.stored.Record.ReasonCode == api.NodeKernelPanic {
		annotations[api.NodeCallerAnnotation] = "kernel"
	}
	if a.Titus && a.node.Annotations[api.TitusNodeReasonAnnotation] == a.node.Annotations[api.NodeReasonAnnotation] { // not another tool's
		annotations[api.TitusNodeReasonAnnotation] = annotations[api.NodeReasonAnnotation]
		annotations[api.TitusNodeCallerAnnotation] = annotations[api.NodeCallerAnnotation]
	}
	return k8sretry.RetryOnConflict(k8sretry.DefaultRetry, func() error {
		node, err := a.readNode(ctx)
		if err != nil {
			return err
		}
		if node == nil || node.UID != a.node.UID {
			return errors.New("the Node was deleted meanwhile")
		}
		if err := a.sameBoot(node); err != nil && taint != "" {
			return err
		}
		taints := withTaint(node.Spec.Taints, taint)
		if !slices.Equal(taints, node.Spec.Taints) || node.Annotations[api.NodeReasonAnnotation] != a.stored.Record.Reason {
			node, err = a.Writer.PatchNode(ctx, node, annotations, taints)
			if err != nil {
				return err
			}
		}
		a.node = node
		return nil
	})
}

func withTaint(taints []corev1.Taint, key string) []corev1.Taint {
	taints = slices.DeleteFunc(slices.Clone(taints), func(t corev1.Taint) bool {
		return t.Key == api.PanickedTaint && key != api.PanickedTaint || t.Key == corev1.TaintNodeOutOfService && api.IsOurs(t) && key == ""
	})
	wanted := corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
	if key == corev1.TaintNodeOutOfService {
		wanted = corev1.Taint{Key: key, Value: api.OurTaintValue, Effect: corev1.TaintEffectNoExecute, TimeAdded: new(metav1.Now())}
	}
	if key == "" || slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&wanted) }) {
		return taints
	}
	return append(taints, wanted)
}
