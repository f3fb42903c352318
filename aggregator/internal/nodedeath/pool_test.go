package nodedeath

import (
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestWhereAPodCouldRun(t *testing.T) {
	var nodes []*corev1.Node
	err := yaml.Unmarshal([]byte(`
- {metadata: {name: plain}}
- {metadata: {name: down}, spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoExecute}]}}
- {metadata: {name: ssd, labels: {disk: ssd}}}
- {metadata: {name: gpu}, status: {allocatable: {nvidia.com/gpu: 1}}}
- {metadata: {name: reserved}, spec: {taints: [{key: team, effect: NoSchedule}]}}`), &nodes)
	if err != nil {
		t.Fatal(err)
	}
	for spec, want := range map[string]string{
		`{}`:                          "down gpu plain ssd",
		`{nodeSelector: {disk: ssd}}`: "ssd",
		`{tolerations: [{key: team, operator: Exists}]}`:               "down gpu plain reserved ssd",
		`{containers: [{resources: {requests: {nvidia.com/gpu: 1}}}]}`: "gpu",
		`{affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
			{matchExpressions: [{key: disk, operator: DoesNotExist}]}]}}}}`: "down gpu plain",
	} {
		var pod corev1.Pod
		if err := yaml.Unmarshal([]byte(strings.ReplaceAll(spec, "\t", " ")), &pod.Spec); err != nil {
			t.Fatal(err)
		}
		pool := poolOf(&pod, nodes)
		maps.DeleteFunc(pool, func(_ string, member bool) bool { return !member })
		if got := strings.Join(slices.Sorted(maps.Keys(pool)), " "); got != want {
			t.Errorf("%s: got %s, want %s", spec, got, want)
		}
	}
}
