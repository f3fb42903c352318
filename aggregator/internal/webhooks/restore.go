package webhooks

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/nodedeath"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

// restorePatch gives a returning Node its taints, and one more that holds pods off until the leader has put its labels
// back. It cannot add those itself: the API server would then refuse the Node for labels that a kubelet may not set.
func (s *Server) restorePatch(object []byte) []byte {
	var node corev1.Node
	if json.Unmarshal(object, &node) != nil {
		return nil
	}
	record := nodedeath.DeletedAs(&node, s.Cache.NodeRecords())
	if record == nil || record.Record.Returned != nil {
		return nil
	}
	_, missing := record.Record.Missing(&node)
	hold := corev1.Taint{Key: api.RestoringTaint, Effect: corev1.TaintEffectNoSchedule}
	others := slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&hold) })
	taints, _ := json.Marshal(slices.Concat(others, missing, []corev1.Taint{hold})) // it has no field that can fail
	return []byte(`[{"op": "add", "path": "/spec/taints", "value": ` + string(taints) + `}]`)
}
