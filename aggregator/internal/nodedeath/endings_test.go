package nodedeath

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestWhatARebootSays(t *testing.T) {
	const oops, panicLine = "[ 9.000000] Oops: invalid opcode: 0000 [#1] SMP\n", "[ 9.100000] Kernel panic - not syncing: sysrq triggered crash\n"
	for name, c := range map[string]struct {
		claim, pstore, kdump string
		code                 api.ReasonCode
		proof                api.Proof
		says                 string
	}{
		"nothing":                   {"", "", "", api.NodeRebooted, api.ProofNone, "left no word"},
		"an unproven line":          {"forged", "", "", api.NodeRebooted, api.ProofNone, `could have sent: "forged"`},
		"a panic in pstore":         {"", panicLine, "", api.NodeKernelPanic, api.ProofPstore, "sysrq"},
		"a panic saved by kdump":    {"forged", "", panicLine, api.NodeKernelPanic, api.ProofKdump, "sysrq"},
		"an oops that kdump took":   {"", "", oops, api.NodeKernelPanic, api.ProofKdump, "Fatal exception"},
		"an oops in pstore":         {"", oops, "", api.NodeRebooted, api.ProofNone, "left no word"},
		"a log that shows no death": {"", "", "[ 9.000000] eth0: up\n", api.NodeRebooted, api.ProofNone, "left no word"},
	} {
		r := &api.NodeRecord{Message: c.claim, Proof: api.ProofNone, Pods: []api.LostPod{{Containers: []string{"a"}}}}
		saved := savedLogOf(&epitaphv1.PreviousBoot{PstoreLog: c.pstore, KdumpLog: c.kdump})
		if !explain(r, ending{node: &corev1.Node{}, booted: time.Now(), saved: saved}) || r.ReasonCode != c.code || r.Proof != c.proof || !strings.Contains(r.Reason, c.says) {
			t.Errorf("%s: got %+v", name, r)
		}
	}
}
