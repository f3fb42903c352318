package notice

import (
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
