package report

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/tally"
)

// collection is the deaths that a report counts, and what is in doubt about them.
type collection struct {
	deaths []deaths
	// sure surely belong in the report. cut may be from before its period, and unmatched may have other labels.
	sure, cut, unmatched int
}

func (in Input) collect() (c collection) {
	indexes := map[string]*tally.Index{}
	for _, e := range in.Records {
		if indexes[e.Namespace] == nil {
			indexes[e.Namespace] = tally.NewIndex()
		}
		indexes[e.Namespace].Add(e.Trimmed)
	}
	for i := range in.Records {
		e := &in.Records[i]
		index := indexes[e.Namespace]
		if in.Selector == nil || in.Selector.Matches(labels.Set(e.Record.Labels)) {
			for _, span := range in.wanted(index.Own(e)) {
				c.add(in, deaths{Span: span, of: e})
			}
		}
		may, must := MatchTrimmed(e, in.Selector)
		for _, span := range in.wanted(index.Trimmed(e)) {
			if must {
				c.add(in, deaths{Span: span, of: e, trimmed: true})
			} else if may {
				c.unmatched += int(span.Count)
			}
		}
	}
	return c
}

// wanted keeps the spans that reach into the period, with a fault that counts.
func (in Input) wanted(spans []tally.Span) []tally.Span {
	return slices.DeleteFunc(spans, func(s tally.Span) bool { return s.Last.Before(in.Since) || !in.Counts(s.Fault) })
}

// add estimates the period's share of a span that its start cuts. Restarts from before a record was made may have come at any
// pace, so there is no estimate for them.
func (c *collection) add(in Input, d deaths) {
	if r := &d.of.Record; d.ReasonCode == r.ReasonCode && d.Fault == r.Fault {
		d.ReasonCode, d.fingerprint = r.Origin()
	}
	if !d.CutBy(in.Since) {
		c.sure += int(d.Count)
		c.deaths = append(c.deaths, d)
		return
	}
	c.cut += int(d.Count)
	if !d.BeforeRecord {
		_, d.Span = d.Split(in.Since)
		c.deaths = append(c.deaths, d)
	}
}

// MatchTrimmed reports whether a selector, which may be nil, may match the trimmed records that a record counts, and whether it
// must match them all.
func MatchTrimmed(e *api.PodEpitaph, selector labels.Selector) (may, must bool) {
	if e.Trimmed == nil || selector == nil {
		return e.Trimmed != nil, e.Trimmed != nil
	}
	must = true
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if slices.Contains(e.Trimmed.MixedLabels, r.Key()) {
			must = false
		} else if !r.Matches(labels.Set(e.Record.Labels)) {
			return false, false
		}
	}
	return true, must
}

func (c collection) bounds() *Range {
	if c.cut+c.unmatched == 0 {
		return nil
	}
	return &Range{Least: c.sure, Most: c.sure + c.cut + c.unmatched}
}

// doubts has a sentence for each way in which the figures are not exact.
func (c collection) doubts() (sentences []string) {
	var overMidnight, trimmed int
	for _, d := range c.deaths {
		if d.SpansDays() {
			overMidnight += int(d.Count)
		}
		if d.trimmed {
			trimmed += int(d.Count)
		}
	}
	say := func(count int, format string) {
		if count > 0 {
			sentences = append(sentences, fmt.Sprintf(format, count))
		}
	}
	if bounds := c.bounds(); bounds != nil {
		sentences = append(sentences, fmt.Sprintf("The total is an estimate: there were between %d and %d deaths.", bounds.Least, bounds.Most))
	}
	say(c.cut, "The period begins within a span of time for which only a count is kept (%d).")
	say(c.unmatched, "Deaths whose trimmed records differed in the selector's labels are left out (%d).")
	say(overMidnight, "The day is estimated for deaths that are counted in a span of time over midnight (%d).")
	say(trimmed, "Deaths whose records were trimmed as repeats are counted, but not in the comparison of nodes (%d).")
	return sentences
}
