package fencing

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/apiretry"
)

// ErrNodeGone ends an attempt, so that the next one starts from what there is now.
var ErrNodeGone = errors.New("the Node was deleted meanwhile")

// markNode annotates the Node, and leaves it with the named taint of Epitaph's, or with none.
func (f *Fencer) markNode(ctx context.Context, t *Target, taint string) error {
	return apiretry.OnConflict(func() error {
		node, err := f.Client.Node(ctx, t.Node.Name)
		if err != nil {
			return err
		}
		if node == nil || node.UID != t.Node.UID {
			return ErrNodeGone
		}
		if err := SameBoot(node, t.Record.BootID); err != nil && taint != "" {
			return err
		}
		return f.markVersion(ctx, t, node, taint)
	})
}

// markVersion is markNode for a version that has been checked. It fails with a conflict if the Node has changed since.
func (f *Fencer) markVersion(ctx context.Context, t *Target, node *corev1.Node, taint string) (err error) {
	taints := withTaint(node.Spec.Taints, taint, t.keepsPods)
	if !slices.Equal(taints, node.Spec.Taints) || node.Annotations[api.NodeReasonAnnotation] != t.Record.Reason {
		node, err = f.Client.PatchNode(ctx, node, f.nodeAnnotations(t), taints)
		if err != nil {
			return err
		}
	}
	t.Node = node
	return nil
}

func (f *Fencer) nodeAnnotations(t *Target) map[string]string {
	caller := "unknown"
	if t.Record.ReasonCode == api.NodeKernelPanic {
		caller = "kernel"
	}
	annotations := map[string]string{api.NodeReasonAnnotation: t.Record.Reason, api.NodeCallerAnnotation: caller}
	setByAnotherTool := t.Node.Annotations[api.TitusNodeReasonAnnotation] != t.Node.Annotations[api.NodeReasonAnnotation]
	if f.Titus && !setByAnotherTool {
		annotations[api.TitusNodeReasonAnnotation] = t.Record.Reason
		annotations[api.TitusNodeCallerAnnotation] = caller
	}
	return annotations
}

// withTaint adds the taint with that key. It removes PanickedTaint unless that is the one, and with no key it also
// removes Epitaph's out-of-service taint. That one evicts, unless pods must be kept: either effect releases the volumes.
func withTaint(taints []corev1.Taint, key string, keepsPods bool) []corev1.Taint {
	taints = slices.DeleteFunc(slices.Clone(taints), func(t corev1.Taint) bool {
		return t.Key == api.PanickedTaint && key != api.PanickedTaint || api.IsOurs(t) && key == ""
	})
	wanted := corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
	if key == corev1.TaintNodeOutOfService {
		wanted = corev1.Taint{Key: key, Value: api.OurTaintValue, Effect: corev1.TaintEffectNoExecute, TimeAdded: new(metav1.Now())}
		if keepsPods {
			wanted.Effect = corev1.TaintEffectNoSchedule
		}
	}
	present := func(t corev1.Taint) bool { return t.MatchTaint(&wanted) || t.Key == key && api.IsOurs(t) }
	if key == "" || slices.ContainsFunc(taints, present) {
		return taints
	}
	return append(taints, wanted)
}
