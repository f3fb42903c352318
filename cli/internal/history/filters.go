package history

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/output"
)

// Since is the value of --since. Its zero is the beginning of time.
type Since struct{ time.Time }

func (s *Since) String() string { return output.OnlyIf(!s.IsZero(), s.Format(time.RFC3339)) }

// Type implements pflag.Value.
func (s *Since) Type() string { return "time" }

// Set implements pflag.Value.
func (s *Since) Set(value string) error {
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

// AddSince adds the flag --since.
func AddSince(command *cobra.Command, to *Since, usage string) {
	command.Flags().Var(to, "since", usage+": 90m, 2d, 1w, or a time in RFC 3339")
}

// Words is the value of a flag that takes some of a fixed set, in any case.
type Words struct{ Chosen, known []string }

// WordsOf returns one that has none chosen yet.
func WordsOf(known ...string) Words { return Words{known: known} }

// AddFlag adds the flag, whose help lists the words.
func (w *Words) AddFlag(command *cobra.Command, name, usage string) {
	command.Flags().Var(w, name, usage+": "+strings.Join(w.known, ", "))
	cmdline.CompleteFlag(command, name, cmdline.Choices(w.known...))
}

func (w *Words) String() string { return strings.Join(w.Chosen, ",") }

// Type implements pflag.Value.
func (w *Words) Type() string { return "strings" }

// Set implements pflag.Value.
func (w *Words) Set(value string) error {
	for word := range strings.SplitSeq(value, ",") {
		i := slices.IndexFunc(w.known, func(k string) bool { return strings.EqualFold(k, word) })
		if i < 0 {
			return fmt.Errorf("want any of %s", strings.Join(w.known, ", "))
		}
		w.Chosen = append(w.Chosen, w.known[i])
	}
	return nil
}

// Allows holds for every word where none is chosen.
func (w *Words) Allows(word string) bool {
	return len(w.Chosen) == 0 || slices.Contains(w.Chosen, word)
}

// AddCodes adds the flag that selects reason codes.
func AddCodes(command *cobra.Command, to *Words) {
	to.known = output.Distinct(api.ReasonCodes(), func(code api.ReasonCode) string { return string(code) })
	command.Flags().Var(to, "code", "only these reason codes")
	cmdline.CompleteFlag(command, "code", cmdline.Choices(to.known...))
}

// AddFaults adds the flag that selects faults.
func AddFaults(command *cobra.Command, to *Words) {
	*to = WordsOf(api.Faults...)
	to.AddFlag(command, "fault", "only these faults")
}

// AddSelector adds the flag -l.
func AddSelector(command *cobra.Command, to *string) {
	command.Flags().StringVarP(to, "selector", "l", "", "a selector on the pod labels that the records have kept")
}

// WithLabels keeps the records that match a selector. It reads the kept labels, since older records lack them in their metadata.
func WithLabels(p *output.Printer, all []api.PodEpitaph, text string) ([]api.PodEpitaph, error) {
	selector, err := RecordSelector(p, all, text)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all, func(e api.PodEpitaph) bool { return !selector.Matches(labels.Set(e.Record.Labels)) }), nil
}

// RecordSelector parses a selector, and notes each of its labels that no record has.
func RecordSelector(p *output.Printer, all []api.PodEpitaph, text string) (labels.Selector, error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		NoteIfNotKept(p, all, r.Key())
	}
	return selector, nil
}

// NoteIfNotKept tells of a label that no record has.
func NoteIfNotKept(p *output.Printer, all []api.PodEpitaph, label string) {
	kept := func(e api.PodEpitaph) bool { return labels.Set(e.Record.Labels).Has(label) }
	if len(all) > 0 && !slices.ContainsFunc(all, kept) {
		p.Note("No record has the label %s. The aggregator's --record-labels names those to keep.", label)
	}
}
