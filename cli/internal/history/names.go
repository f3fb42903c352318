package history

import (
	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/output"
)

// PrintNames leaves out a verdict that has no stored record.
func PrintNames(p *output.Printer, all []api.PodEpitaph) {
	for _, e := range all {
		if e.Name != "" {
			p.Line("podepitaph.epitaph.dev/%s", e.Name)
		}
	}
}

// WorkloadOf returns what a record's pod was a part of.
func WorkloadOf(e api.PodEpitaph) api.Workload {
	return (&api.LostPod{Namespace: e.Namespace, Name: e.Record.PodName, Owner: e.Record.Owner}).Workload()
}

// SuspectName is NAMESPACE/KIND/NAME.
func SuspectName(s api.Suspect) string { return s.Namespace + "/" + s.Kind + "/" + s.Name }
