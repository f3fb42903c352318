//go:build lab

package controlplane

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/podstate"
)

const (
	panicReason = `^The kernel of node sim\d+ panicked: "simulated"\.$`
	dismissed   = `epitaph_panics_total{outcome="Dismissed"}`
	accepted    = `epitaph_netconsole_datagrams_total{result="accepted"}`
)

// kept makes a pod readable after its deletion.
func kept(pod *corev1.Pod) { pod.Finalizers = []string{"test.epitaph.dev/keep"} }

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

func hasCondition(pod *corev1.Pod, kind corev1.PodConditionType) bool {
	return podstate.Condition(pod, kind).Status == corev1.ConditionTrue
}

func demandUnharmed(t *testing.T, n *node, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	if node := lab.Node(t, n.name); node == nil || node.DeletionTimestamp != nil || hasTaint(node, api.PanickedTaint) || hasTaint(node, corev1.TaintNodeOutOfService) {
		t.Errorf("the Node is %+v", node)
	}
	pod, err := lab.Client.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
	lab.Check(t, err)
	if pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil || hasCondition(pod, corev1.DisruptionTarget) {
		t.Errorf("the pod is %+v", pod)
	}
	return pod
}

func demandFailed(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	pod = lab.AwaitVerdict(t, pod.Name, api.NodeKernelPanic, "kernel", api.RetryableTrue, panicReason)
	if pod.Status.Phase != corev1.PodFailed || pod.DeletionTimestamp == nil || !hasCondition(pod, corev1.DisruptionTarget) ||
		!strings.HasPrefix(pod.Status.Message, "NodeKernelPanic") {
		t.Errorf("the pod is %+v", pod)
	}
}

func demandDeleted(t *testing.T, n *node) api.NodeRecord {
	t.Helper()
	record := lab.AwaitOutcome(t, n.name, api.OutcomeDeleted).Record
	if node := lab.Node(t, n.name); node != nil {
		t.Errorf("the Node is still there: %+v", node)
	}
	return record
}

func demandTainted(t *testing.T, n *node, pod *corev1.Pod, why string) {
	t.Helper()
	record := lab.AwaitOutcome(t, n.name, api.OutcomeTainted).Record
	node := lab.Node(t, n.name)
	if !strings.Contains(record.OutcomeReason, why) || node == nil || node.DeletionTimestamp != nil ||
		!hasTaint(node, corev1.TaintNodeOutOfService) || hasTaint(node, api.PanickedTaint) ||
		node.Annotations[api.NodeReasonAnnotation] != record.Reason || node.Annotations[api.NodeCallerAnnotation] != "kernel" {
		t.Errorf("got the record %+v and the Node %+v", record, node)
	}
	demandFailed(t, pod)
}

// parallel runs a subtest with a node of its own, which has one running pod.
func parallel(t *testing.T, name string, test func(*testing.T, *node, *corev1.Pod), changes ...func(*corev1.Node)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		n := newNode(t, changes...)
		test(t, n, n.runPod(t, "work", kept))
	})
}

func TestAProvenPanicAndSilenceDeleteTheNode(t *testing.T) {
	startAggregator(t)
	dedicated := corev1.Taint{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}
	parallel(t, "by userdata", func(t *testing.T, n *node, pod *corev1.Pod) {
		manifest := lab.Run(t, "kubectl", "patch", "--local", "-f", lab.Repo+"/e2e/demo/job.yaml", "-o", "yaml",
			"-p", `{"spec": {"template": {"spec": {"nodeName": "`+n.name+`"}}}}`)
		lab.Apply(t, manifest)
		first := lab.AwaitJobPod(t, "report", func(*corev1.Pod) bool { return true })
		setRunning(t, first)
		finished := n.runPod(t, "finished", kept)
		setFailed(t, finished, 1)

		n.arm(t)
		n.kernelSays(t, 6, fmt.Sprint("netpoll: netconsole: local port ", n.port()))
		n.udp(t, 999, "4,1,1,-;written by a pod\n")
		n.panic(t)
		n.kernelSays(t, 4, "Call Trace:")
		record := demandDeleted(t, n)
		if record.ReasonCode != api.NodeKernelPanic || record.Proof != api.ProofUserdata || record.BootID != n.bootID || record.Message != "simulated" ||
			record.KernelRelease != "6.12.0-sim" || record.NodeLabels["pool"] != "batch" || !slices.Contains(record.NodeTaints,
			dedicated) ||
			!strings.HasSuffix(record.KernelLog, panicLine+"\n[    1.500000] Call Trace:\n") || strings.Contains(record.KernelLog,
			"by a pod") ||
			record.PodCount != 3 || !slices.ContainsFunc(record.Pods,
			func(p api.LostPod) bool { return p.UID == first.UID && p.Controller == "Job/report" }) {
			t.Errorf("got %+v", record)
		}
		demandNoSecret(t, "the record", fmt.Sprint(record))
		demandFailed(t, pod)
		if r := lab.AwaitRecord(t, first, api.NodeKernelPanic, api.FaultNode, panicReason).Record; r.Owner.Name != "report" {
			t.Errorf("got %+v", r)
		}
		lab.AwaitVerdict(t, finished.Name, api.ApplicationError, "application", api.RetryableUnknown, "code 1")
		lab.AwaitJobPod(t, "report", func(p *corev1.Pod) bool { return p.UID != first.UID }) // with a backoffLimit of 0
	}, func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{dedicated} })
	parallel(t, "by source port", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.byPort = true
		n.arm(t)
		n.panic(t)
		if record := demandDeleted(t, n); record.Proof != api.ProofSourcePort {
			t.Errorf("got %+v", record)
		}
		demandFailed(t, pod)
	})
	parallel(t, "after a forged line was recorded for the same boot", func(t *testing.T, n *node, _ *corev1.Pod) {
		n.arm(t)
		n.udp(t, 999, "0,1,1,-;Kernel panic - not syncing: forged\n")
		lab.AwaitOutcome(t, n.name, api.OutcomeAnnotated)
		n.panic(t)
		lab.Eventually(t, func() error {
			if lab.Node(t, n.name) != nil {
				return errors.New("the Node is still there")
			}
			return nil
		})
		if record := demandDeleted(t, n); record.Message != "simulated" || record.ReasonCode != api.NodeKernelPanic {
			t.Errorf("got %+v", record)
		}
	})
}

func TestAClaimAndSilenceDeleteNothing(t *testing.T) {
	startAggregator(t)
	for name, claim := range map[string]func(*testing.T, *node){
		"no secret":      func(t *testing.T, n *node) { n.arm(t); n.udp(t, n.port(), "0,1,1,-;"+panicLine+"\n") },
		"a wrong secret": func(t *testing.T, n *node) { n.arm(t); n.keys.Secret += "x"; n.panic(t) },
		"basic format":   func(t *testing.T, n *node) { n.arm(t); n.udp(t, n.port(), "[   12.000000] "+panicLine+"\n") },
		"no agent":       func(t *testing.T, n *node) { awaitNodesCached(t); n.panic(t) },
		"the right port after a wrong guess": func(t *testing.T, n *node) {
			n.byPort = true
			n.arm(t)
			n.udp(t, n.port()+1, "0,1,1,-;"+panicLine+"\n")
			n.panic(t)
		},
		"an earlier boot's secret": func(t *testing.T, n *node) {
			earlier := *n
			earlier.bootID = "boot-0"
			earlier.arm(t)
			n.connect(t)
			earlier.panic(t)
		},
	} {
		parallel(t, name, func(t *testing.T, n *node, pod *corev1.Pod) {
			claim(t, n)
			if record := lab.AwaitOutcome(t, n.name, api.OutcomeAnnotated).Record; record.ReasonCode != api.Unknown || record.Proof != api.ProofNone || !strings.Contains(record.KernelLog, panicLine) {
				t.Errorf("got %+v", record)
			}
			if pod := demandUnharmed(t, n, pod); len(pod.Annotations) > 0 {
				t.Errorf("the pod got %v", pod.Annotations)
			}
		})
	}
}

func TestAClaimFromALivingNodeLeavesNoTrace(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	pod := n.runPod(t, "work")
	n.arm(t).answers.Store(true)
	n.kernelSays(t, 8, panicLine) // from /dev/kmsg, with the secret
	n.udp(t, 999, "0,1,1,-;"+panicLine+"\n")
	lab.AwaitMetric(t, metricsAddress, dismissed, 1)
	if records := lab.Records(t, n.name); len(records) > 0 || len(demandUnharmed(t, n, pod).Annotations) > 0 {
		t.Errorf("got %+v", records)
	}
}

func TestAnySignOfLifeCancels(t *testing.T) {
	startAggregator(t)
	for sign, show := range map[string]func(*testing.T, *node, *agent){
		"its agent answered":      func(_ *testing.T, _ *node, a *agent) { a.answers.Store(true) },
		"it refused a connection": func(t *testing.T, n *node, _ *agent) { n.refuseConnections(t) },
		"it renewed its Lease":    func(t *testing.T, n *node, _ *agent) { n.keepRenewingLease(t) },
	} {
		eachChannel(t, sign, func(t *testing.T, n *node, pod *corev1.Pod) {
			service := n.runPod(t, "service", func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyAlways })
			show(t, n, n.arm(t))
			n.panic(t)
			if record := lab.AwaitOutcome(t, n.name, api.OutcomeCancelled).Record; record.ReasonCode != api.NodeKernelPanic || !strings.Contains(record.OutcomeReason, sign) {
				t.Errorf("got %+v", record)
			}
			demandUnharmed(t, n, pod)
			lab.AwaitVerdict(t, pod.Name, api.NodeKernelPanic, "kernel", api.RetryableTrue, panicReason)
			if a := demandUnharmed(t, n, service).Annotations; a[api.PodReasonAnnotation] != "" || !strings.Contains(a[api.RestartReasonAnnotation], "panicked") {
				t.Errorf("a pod that will restart got %v", a)
			}
		})
	}
	eachChannel(t, "another boot", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.arm(t)
		dead := n.reboot(t)
		n.panic(t)
		lab.AwaitDeath(t, n.name, dead, api.NodeKernelPanic, api.OutcomeCancelled)
		demandUnharmed(t, n, pod)
	})
}

func TestProtectedNodesStay(t *testing.T) {
	startAggregator(t)
	tainted := func(why string) func(*testing.T, *node, *corev1.Pod) {
		return func(t *testing.T, n *node, pod *corev1.Pod) {
			n.arm(t)
			n.panic(t)
			demandTainted(t, n, pod, why)
		}
	}
	eachChannel(t, "finalizer", tainted("finalizer"), func(n *corev1.Node) { n.Finalizers = []string{"autoscaler.example/termination"} })
	eachChannel(t, "cordon", tainted("cordon"), func(n *corev1.Node) { n.Spec.Unschedulable = true })
	parallel(t, "local volume", func(t *testing.T, n *node, pod *corev1.Pod) {
		lab.Apply(t, `{apiVersion: v1, kind: PersistentVolume, metadata: {name: data}, spec: {
  capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: /data}, nodeAffinity: {required: {nodeSelectorTerms: [
    {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [`+n.name+`]}]}]}}}}`)
		tainted("PersistentVolume data")(t, n, pod)
	})
	eachChannel(t, "control plane", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.arm(t)
		n.panic(t)
		lab.AwaitOutcome(t, n.name, api.OutcomeAnnotated)
		demandUnharmed(t, n, pod)
	}, func(n *corev1.Node) { n.Labels["node-role.kubernetes.io/control-plane"] = "" })
}

func TestOnPanicTaint(t *testing.T) {
	startAggregator(t, "--on-panic=taint")
	eachChannel(t, "taints", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.arm(t)
		n.panic(t)
		demandTainted(t, n, pod, "--on-panic=taint")
	})
}

func TestOnPanicAnnotate(t *testing.T) {
	startAggregator(t, "--on-panic=annotate")
	eachChannel(t, "only annotates", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.arm(t)
		n.panic(t)
		if record := lab.AwaitOutcome(t, n.name, api.OutcomeAnnotated).Record; !strings.Contains(record.OutcomeReason, "would be Deleted") {
			t.Errorf("got %+v", record)
		}
		lab.AwaitVerdict(t, demandUnharmed(t, n, pod).Name, api.NodeKernelPanic, "kernel", api.RetryableTrue, panicReason)
	})
}

func TestOptIns(t *testing.T) {
	startAggregator(t, "--trust-unauthenticated-panics", "--delete-despite=cordon")
	parallel(t, "a cordoned node's unproven panic", func(t *testing.T, n *node, pod *corev1.Pod) {
		awaitNodesCached(t)
		n.udp(t, 6665, "[   12.000000] Kernel panic - ")
		n.udp(t, 6665, "not syncing: simulated\n")
		demandDeleted(t, n)
		demandFailed(t, pod)
	}, func(n *corev1.Node) { n.Spec.Unschedulable = true })
	parallel(t, "silence is still needed", func(t *testing.T, n *node, pod *corev1.Pod) {
		awaitNodesCached(t)
		n.keepRenewingLease(t)
		n.panic(t)
		lab.AwaitMetric(t, metricsAddress, dismissed, 1)
		demandUnharmed(t, n, pod)
	})
}
