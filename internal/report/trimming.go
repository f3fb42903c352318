package report

import (
	"fmt"
	"maps"
	"slices"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// defaultMaxAge is that of --record-max-age, for records that do not say.
const defaultMaxAge = 7 * 24 * time.Hour

// missing returns a sentence for each way in which trimming has cut a period short.
func missing(records []api.PodEpitaph, since, until time.Time) (sentences []string) {
	const layout = "2006-01-02 15:04 UTC"
	maxAge := defaultMaxAge
	var newest time.Time
	trimmedBefore := map[string]time.Time{}
	for _, e := range records {
		made := api.StoredAt(&e)
		if keptFor, err := time.ParseDuration(e.Annotations[api.KeptForAnnotation]); err == nil && made.After(newest) {
			maxAge, newest = keptFor, made
		}
		if until := e.TrimmedUntil(); !until.Before(since.Truncate(time.Second)) && until.After(trimmedBefore[e.Namespace]) {
			trimmedBefore[e.Namespace] = until
		}
	}
	if oldest := until.Add(-maxAge); oldest.Sub(since) > time.Minute {
		const format = "Deaths before %s are missing: --record-max-age has removed their records."
		sentences = append(sentences, fmt.Sprintf(format, oldest.UTC().Format(layout)))
	}
	for _, namespace := range slices.Sorted(maps.Keys(trimmedBefore)) {
		const format = "In the namespace %s, some deaths up to %s are missing: --record-max-count has removed their records."
		sentences = append(sentences, fmt.Sprintf(format, namespace, trimmedBefore[namespace].UTC().Format(layout)))
	}
	return sentences
}
