// Package verdict decides why a pod or a container ended. Everything here is a pure function.
package verdict

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

const maxReasonBytes, maxAdviceBytes = 1024, 400

// Stage says how far a pod has got.
type Stage int

// The stages.
const (
	// Ended is a pod that has finished, or is gone.
	Ended Stage = iota
	// Ending is a pod that Kubernetes is stopping.
	Ending
	// Failing is a pod that runs on, with a failed container that will not be restarted.
	Failing
	// Restarted is a pod that lives on, and the verdict is on one run of one container.
	Restarted
)

// Verdict says why a pod ended or will end, or why a container did in a pod that lives on.
type Verdict struct {
	Code      api.ReasonCode
	Reason    string
	Caller    string
	Fault     api.Fault
	Retryable api.Retryable
	Culprit   *api.Culprit
	Facts     api.Facts
	// LastWords, if any, are for the readers of the namespace's logs alone.
	LastWords *api.LastWords
	// Container and Run name the container, and its ID, where the verdict is about one.
	Container, Run string
	Stage          Stage
	// Time is zero where nothing dates the end.
	Time time.Time
	// Routine is a clean completion, a controller's clean-up, or a restart that the pod's spec asked for.
	Routine bool
	// Fenced says that the handling of its node's panic stores this verdict.
	Fenced bool
	// Tentative says that evidence which usually comes within seconds is missing.
	Tentative bool

	// OthersRun says that a Failing pod has other containers to wait for.
	OthersRun bool

	// advice follows from the facts. Without it, the code's own holds. alsoAdvice comes after either.
	advice, alsoAdvice string
	// output is what the probe or hook wrote that ended the run. It belongs to the last words.
	output string
	// subject tells one death from the next, and basis names the evidence that was at hand. See Supersedes.
	subject string
	basis   []string
	// restartCount is how many restarts the pod's containers have had in all.
	restartCount int32
	// apiOnly says that a container ran, and no agent saw its end.
	apiOnly bool
	// withNode says that the pod died with its node, and suspect that it may have killed it.
	withNode, suspect bool
	// spent says that the cause lay outside the pod, but its Job has had all its free retries.
	spent bool
}

func newVerdict(code api.ReasonCode, caller, format string, args ...any) Verdict {
	info := code.Info()
	v := Verdict{
		Code:      code,
		Caller:    text.Clean(caller, 128),
		Fault:     info.Fault,
		Retryable: info.Retryable,
		Routine:   code == api.Completed,
		Tentative: code == api.Unknown,
	}
	v.add(format, args...)
	return v
}

// setFault overrides the code's usual fault, and with it whether a retry can help.
func (v *Verdict) setFault(fault api.Fault) {
	v.Fault = fault
	switch fault {
	case api.FaultNone, api.FaultWorkload:
		v.Retryable = api.RetryableFalse
	case api.FaultUnknown:
		v.Retryable = api.RetryableUnknown
	default:
		v.Retryable = api.RetryableTrue
	}
}

// RefuseRetry makes a failure count, for a Job that has had all its free retries for the same cause.
func (v *Verdict) RefuseRetry() {
	v.add("Its Job has had all its free retries for this cause, so this failure counts.")
	v.Retryable = api.RetryableFalse
	v.spent = true
	v.advice = ""
	v.basis = append(v.basis, "spent")
}

// Advice says what to change.
func (v *Verdict) Advice() string {
	general := api.PodRecord{ReasonCode: v.Code, Fault: v.Fault, Retryable: v.Retryable, Restart: v.Stage == Restarted}
	return strings.TrimSpace(cmp.Or(v.advice, general.GeneralAdvice()) + " " + v.alsoAdvice)
}

func (v *Verdict) advise(format string, args ...any) {
	v.advice = text.Clean(fmt.Sprintf(format, args...), maxAdviceBytes)
}

// add appends a sentence.
func (v *Verdict) add(format string, args ...any) {
	sentence := fmt.Sprintf(format, args...)
	if v.Reason != "" && sentence != "" {
		sentence = " " + sentence
	}
	v.Reason = text.Clean(v.Reason+sentence, maxReasonBytes)
}

func duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < 10*time.Second && d%time.Second != 0:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0f s", d.Seconds())
	default:
		return d.Round(time.Second).String()
	}
}
