package history

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/kube"
)

// maxSingleReads is how many last words are read one by one. More are picked from one list.
const maxSingleReads = 10

// LastWords are those of some records, as far as the user may read them.
type LastWords struct {
	Found []api.PodLastWords
	// Denied says that the user may not read some, and Cut that the rest were not tried.
	Denied, Cut bool

	places map[types.NamespacedName]int
}

// Of returns a record's, which are empty where none were found.
func (w LastWords) Of(e *api.PodEpitaph) (words api.LastWords, found bool) {
	i, found := w.places[types.NamespacedName{Namespace: e.Namespace, Name: e.Name}]
	if !found {
		return words, false
	}
	return w.Found[i].Words, true
}

// Headline is empty for a record whose latest death has none, or where the user may not read it.
func (w LastWords) Headline(e *api.PodEpitaph) string {
	if words, _ := w.Of(e); e.Record.Fingerprint() != "" && !words.AreEarlier(&e.Record) {
		return words.Headline
	}
	return ""
}

// ReadLastWords reads those of each record that has any.
func ReadLastWords(ctx context.Context, c *kube.Cluster, records []api.PodEpitaph) (LastWords, error) {
	w := LastWords{places: map[types.NamespacedName]int{}}
	var wanted []types.NamespacedName
	for _, e := range records {
		if e.Record.HasLastWords && !c.NoLastWords {
			wanted = append(wanted, types.NamespacedName{Namespace: e.Namespace, Name: e.Name})
		}
	}
	isWanted := sets.New(wanted...)
	read := func(namespace string, options metav1.ListOptions) error {
		err := kube.EachItem(ctx, c, api.GroupVersion.String(), namespace, "podlastwords", options, func(words api.PodLastWords) error {
			if name := (types.NamespacedName{Namespace: words.Namespace, Name: words.Name}); isWanted.Has(name) {
				w.places[name] = len(w.Found)
				w.Found = append(w.Found, words)
			}
			return nil
		})
		w.Denied = w.Denied || apierrors.IsForbidden(err)
		if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			return nil
		}
		return err
	}
	if len(wanted) > maxSingleReads {
		if err := read(c.Namespace, metav1.ListOptions{}); err != nil || !w.Denied || c.Namespace != "" {
			return w, err
		}
		w.Cut = true
		wanted = wanted[:maxSingleReads] // the user may still be allowed in some namespaces
	}
	for _, words := range wanted {
		options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", words.Name).String()}
		if err := read(words.Namespace, options); err != nil {
			return w, err
		}
	}
	return w, nil
}
