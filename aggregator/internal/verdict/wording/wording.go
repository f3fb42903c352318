// Package wording has the aggregator's sentences: for pods' and nodes' verdicts, warnings and remedies. It decides nothing,
// and no code reads what it writes.
package wording

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"epitaph.dev/epitaph/aggregator/internal/verdict/decision"
	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const maxReasonBytes, maxAdviceBytes = 1024, 400

// words are a cause's or a fact's. Either may be empty.
type words struct{ sentence, advice string }

func says(format string, args ...any) words { return words{sentence: fmt.Sprintf(format, args...)} }

func (w words) advises(format string, args ...any) words {
	w.advice = text.Clean(fmt.Sprintf(format, args...), maxAdviceBytes)
	return w
}

// Verdict returns why a pod died, and what to change.
func Verdict(d decision.Decision) (reason, advice string) {
	c := d.Cause
	own := ofCause(d)
	sentences := []string{own.sentence, when(c.Claimed, "Only an Event says so.")}
	var further []string
	for _, f := range d.Facts {
		w := ofFact(f)
		sentences = append(sentences, w.sentence)
		if f.Strength == fact.Standing {
			further = append(further, w.advice)
		}
	}
	advice = own.advice
	if d.Lead != nil {
		advice = cmp.Or(ofFact(*d.Lead).advice, advice)
	}
	if d.RetriesSpent {
		sentences = append(sentences, "Its Job has had all its free retries for this cause, so this failure counts.")
		advice = ""
	}
	general := api.PodRecord{ReasonCode: c.Code, Fault: d.Fault, Retryable: d.Retryable, Restart: c.Stage == podstate.Restarted}
	return text.Clean(join(sentences...), maxReasonBytes), join(cmp.Or(advice, general.GeneralAdvice()), join(further...))
}

// join puts a space between those that are not empty.
func join(sentences ...string) string {
	return strings.Join(slices.DeleteFunc(sentences, func(s string) bool { return s == "" }), " ")
}

func when(condition bool, s string) string {
	if condition {
		return s
	}
	return ""
}

// quote is for a message of Kubernetes' or of another controller's.
func quote(message string) string { return text.Clean(strings.TrimRight(message, ". "), 400) }

func process(p *epitaphv1.Process) string { return processNamed(p.GetName()) }

func processNamed(name string) string {
	if name == "" {
		return "a process"
	}
	return `process "` + name + `"`
}

// amount writes a quantity of a resource.
func amount(resource string, n int64) string {
	unit, counted := map[string]string{wire.Inodes: "inode", wire.PIDs: "process ID"}[resource]
	switch {
	case !counted:
		return text.Bytes(n)
	case n == 1:
		return "1 " + unit
	}
	return fmt.Sprintf("%d %ss", n, unit)
}
