package notice

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestOf(t *testing.T) {
	const pod = `pod {uid: "u" namespace: "batch" name: "export-1"} `
	const job = pod + `workload {kind: "Job" name: "export"} `
	const crashed = `pod_verdict {reason_code: "Crashed"}`
	for event, want := range map[string]string{
		job + crashed: "Job batch/export in prod: 1 death, Crashed; kubectl epitaph why -n batch job/export",
		pod + crashed: "Pod batch/export-1 in prod: 1 death, Crashed; kubectl epitaph why -n batch pod/export-1",
		pod + `workload {kind: "Job" name: "x; reboot"} ` + crashed:          "Job batch/x; reboot in prod: 1 death, Crashed; kubectl epitaph why -n batch pod/export-1",
		job + `pod_verdict {reason_code: "Completed" routine: true}`:         "",
		`node_verdict {reason_code: "NodeKernelPanic" outcome: "Cancelled"}`: "Node n1 in prod: 1 death, NodeKernelPanic; kubectl epitaph why node/n1",
		`node_verdict {reason_code: "Unknown" outcome: "Cancelled"}`:         "",
		`message: "m" filesystem_warning {cause: "forecast"}`:                "Node n1 in prod: 1 warning, DiskFilling; kubectl epitaph disk n1",
		`message: "m" filesystem_warning {cause: "forecast" cleared: true}`:  "",
		`message: "m" filesystem_warning {cause: "level"}`:                   "",
		job + `message: "m" memory_warning {}`:                               "Job batch/export in prod: 1 warning, MemoryGrowing; kubectl epitaph why -n batch pod/export-1",
		job + `message: "m" storage_overrun {}`:                              "Job batch/export in prod: 1 warning, StorageLimitPassed; kubectl epitaph why -n batch pod/export-1",
		job + `memory_warning {}`:                                            "",
		job + `container_exit {}`:                                            "",
	} {
		parsed := &epitaphv1.Event{}
		if err := prototext.Unmarshal([]byte(`cluster: "prod" node: "n1" `+event), parsed); err != nil {
			t.Fatal(err)
		}
		got := ""
		if n, ok := Of(parsed); ok {
			got = Message{Notice: n, Count: 1}.Title() + "; " + n.Command
		}
		if got != want {
			t.Errorf("%s: got %q", event, got)
		}
	}
}

func TestASummaryHasCountsAndSharedLabelsButNoPodsText(t *testing.T) {
	part := func(namespace, code, app string, news int) Message {
		return Message{Count: news + 1, New: news, Notice: Notice{
			Topic:  Topic{Kind: PodDeath, Cluster: "prod", Namespace: namespace, OwnerKind: "Job", OwnerName: "private", Code: code, Fault: "Workload"},
			Labels: map[string]string{"team": namespace, "app": app}, Pod: "private", Record: "private", Reason: "private", ID: "private",
		}}
	}
	sumUp := func(parts ...Message) Message {
		m := Message{Notice: Notice{Topic: parts[0].Summary()}}
		for _, p := range parts {
			m.Absorb(p)
		}
		return m
	}
	first := part("batch", "Crashed", "a", 1)
	batch := sumUp(first, part("batch", "ContainerOOM", "b", 5), part("batch", "Crashed", "a", 2))
	partlyTold := sumUp(part("web", "Crashed", "a", 9))
	partlyTold.New = 2
	node := Message{Count: 1, New: 1, Notice: Notice{Topic: Topic{Kind: NodeDeath, Cluster: "prod", OwnerKind: "Node", OwnerName: "n1", Code: "NodeKernelPanic"}}}
	const tooMany = "; Too many for a message each: "
	for want, m := range map[string]Message{
		"Namespace batch in prod: a storm of 8 deaths" + tooMany + "5 ContainerOOM, 3 Crashed.; kubectl epitaph report -n batch; map[team:batch]": batch,
		"Cluster prod: a storm of 10 deaths" + tooMany + "5 ContainerOOM, 3 Crashed, 2 other.; kubectl epitaph report -A; map[]":                  sumUp(batch, partlyTold),
		"Nodes in prod: a storm of 2 deaths" + tooMany + "2 NodeKernelPanic.; kubectl get nodeepitaphs; map[]":                                    sumUp(node, node),
	} {
		if got := fmt.Sprint(m.Title(), "; ", m.Reason, "; ", m.Command, "; ", m.Labels); got != want || strings.Contains(fmt.Sprint(m), "private") {
			t.Errorf("got %s, of %+v", got, m)
		}
	}
	if len(first.Labels) != 2 {
		t.Errorf("a part's labels have become %v", first.Labels)
	}
}
