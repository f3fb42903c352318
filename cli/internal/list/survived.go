package list

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"

	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// survivedFault is trouble with one signature that kernels reported, and lived through.
type survivedFault struct {
	Signature string    `json:"signature"`
	Reports   int       `json:"reports"`
	Latest    time.Time `json:"latest"`
	Message   string    `json:"message"`
	Nodes     []string  `json:"nodes"`
}

// survivedFaults come from the Nodes' Events, so they go back only as far as the cluster keeps those.
func survivedFaults(ctx context.Context, c *kube.Cluster, after time.Time) ([]survivedFault, error) {
	options := metav1.ListOptions{FieldSelector: "source=epitaph,involvedObject.kind=Node,reason=" + api.KernelReportReason}
	events, err := kube.ListAll[corev1.Event](ctx, c, "v1", metav1.NamespaceDefault, "events", options)
	return rankFaults(events, after), err
}

// rankFaults puts those of the most nodes first.
func rankFaults(events []corev1.Event, after time.Time) (faults []survivedFault) {
	signature := func(e corev1.Event) string { return e.Annotations[api.SignatureAnnotation] }
	events = slices.DeleteFunc(events, func(e corev1.Event) bool { return signature(e) == "" || e.LastTimestamp.Time.Before(after) })
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })
	for _, group := range output.GroupBy(events, signature) {
		fault := survivedFault{
			Signature: signature(group[0]),
			Latest:    group[0].LastTimestamp.Time,
			Message:   group[0].Annotations[api.KernelMessageAnnotation],
			Nodes:     output.Distinct(group, func(e corev1.Event) string { return e.InvolvedObject.Name }),
		}
		for _, e := range group {
			fault.Reports += int(e.Count)
		}
		faults = append(faults, fault)
	}
	slices.SortStableFunc(faults, func(a, b survivedFault) int { return len(b.Nodes) - len(a.Nodes) })
	return faults
}

func printSurvived(p *output.Printer, faults []survivedFault) {
	if len(faults) == 0 {
		return
	}
	rows := [][]string{{"SURVIVED", "REPORTS", "LATEST", "NODES", "WHAT"}}
	for _, f := range faults {
		rows = append(rows, []string{f.Signature, fmt.Sprint(f.Reports), output.Age(f.Latest), output.JoinFirst(f.Nodes, 3), text.Clean(f.Message, 60)})
	}
	p.Line("")
	p.Table(rows)
}
