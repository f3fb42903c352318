package why

import (
	"context"
	"fmt"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// latestOfEachGroup are the deaths that are explained in full.
func (ex explanation) latestOfEachGroup() (latest []api.PodEpitaph) {
	for _, group := range ex.groups() {
		latest = append(latest, group[0])
	}
	return latest
}

func addLastWords(ctx context.Context, c *kube.Cluster, ex *explanation) (err error) {
	ex.words, err = history.ReadLastWords(ctx, c, ex.latestOfEachGroup())
	return err
}

func (ex explanation) printLastWords(p *output.Printer, e api.PodEpitaph) {
	words, found := ex.words.Of(&e)
	if !found {
		if e.Record.HasLastWords && ex.words.Denied {
			p.Line(`  Its last words need the role "view" in namespace %s%s.`, e.Namespace, output.OnlyIf(ex.words.Cut, ", and -n to name it"))
		}
		return
	}
	quote := func(title string, lines []string, ages []int64) {
		if len(lines) > 0 {
			p.Line(`  %s of container "%s"%s:`, title, words.Container, output.OnlyIf(words.AreEarlier(&e.Record), ", from an earlier run"))
		}
		for i, line := range lines {
			if p.Wide() && len(ages) == len(lines) {
				line = fmt.Sprintf("%9s  %s", "-"+text.Duration(time.Duration(ages[i])*time.Millisecond), line)
			}
			p.Line("    | %s", line)
		}
	}
	quote("Termination message", words.Message, nil)
	quote("Last words", words.Log, words.MillisecondsBefore)
}
