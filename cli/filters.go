package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// since is the value of --since. Its zero is the beginning of time.
type since struct{ time.Time }

func (s *since) String() string { return onlyIf(!s.IsZero(), s.Format(time.RFC3339)) }
func (s *since) Type() string   { return "time" }

func (s *since) Set(value string) error {
	for unit, hours := range map[string]uint64{"d": 24, "w": 7 * 24} {
		number, hasUnit := strings.CutSuffix(value, unit)
		if count, err := strconv.ParseUint(number, 10, 12); err == nil && hasUnit {
			value = fmt.Sprint(count*hours, "h")
		}
	}
	if ago, err := time.ParseDuration(value); err == nil && ago > 0 {
		s.Time = time.Now().Add(-ago)
		return nil
	}
	at, err := time.Parse(time.RFC3339, value)
	if err != nil {
		return fmt.Errorf("want a time ago, such as 90m, 2d or 1w, or a time such as %s", time.Now().UTC().Format(time.RFC3339))
	}
	s.Time = at
	return nil
}

func addSince(command *cobra.Command, to *since, usage string) {
	command.Flags().Var(to, "since", usage+": 90m, 2d, 1w, or a time in RFC 3339")
}

// words is the value of a flag that takes some of a fixed set, in any case.
type words struct{ chosen, known []string }

func (w *words) String() string { return strings.Join(w.chosen, ",") }
func (w *words) Type() string   { return "strings" }

func (w *words) Set(value string) error {
	for word := range strings.SplitSeq(value, ",") {
		i := slices.IndexFunc(w.known, func(k string) bool { return strings.EqualFold(k, word) })
		if i < 0 {
			return fmt.Errorf("want any of %s", strings.Join(w.known, ", "))
		}
		w.chosen = append(w.chosen, w.known[i])
	}
	return nil
}

// allows holds for every word where none is chosen.
func (w *words) allows(word string) bool {
	return len(w.chosen) == 0 || slices.Contains(w.chosen, word)
}

func addCodes(command *cobra.Command, to *words) {
	to.known = distinct(api.ReasonCodes(), func(code api.ReasonCode) string { return string(code) })
	command.Flags().Var(to, "code", "only these reason codes")
	completeFlag(command, "code", choices(to.known...))
}

func addFaults(command *cobra.Command, to *words) {
	all := []api.Fault{api.FaultWorkload, api.FaultNeighbor, api.FaultNode, api.FaultOperator, api.FaultUnknown, api.FaultNone}
	to.known = distinct(all, func(fault api.Fault) string { return string(fault) })
	command.Flags().Var(to, "fault", "only these faults: "+strings.Join(to.known, ", "))
	completeFlag(command, "fault", choices(to.known...))
}

func addSelector(command *cobra.Command, to *string) {
	command.Flags().StringVarP(to, "selector", "l", "", "a selector on the pod labels that the records have kept")
}

// withLabels keeps the records that match a selector. It reads the kept labels, since older records lack them in their metadata.
func withLabels(p *printer, all []api.PodEpitaph, text string) ([]api.PodEpitaph, error) {
	selector, err := recordSelector(p, all, text)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all, func(e api.PodEpitaph) bool { return !selector.Matches(labels.Set(e.Record.Labels)) }), nil
}

// recordSelector parses a selector, and notes each of its labels that no record has.
func recordSelector(p *printer, all []api.PodEpitaph, text string) (labels.Selector, error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		kept := func(e api.PodEpitaph) bool { return labels.Set(e.Record.Labels).Has(r.Key()) }
		if len(all) > 0 && !slices.ContainsFunc(all, kept) {
			p.note("No record has the label %s. The aggregator's --record-labels names those to keep.", r.Key())
		}
	}
	return selector, nil
}
