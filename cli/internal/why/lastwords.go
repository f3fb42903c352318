package why

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// maxSingleReads is how many last words are read one by one. More are picked from one list.
const maxSingleReads = 10

// addLastWords adds those of the latest death in each group.
func addLastWords(ctx context.Context, c *kube.Cluster, ex *explanation) error {
	var wanted []types.NamespacedName
	for _, group := range ex.groups() {
		if e := group[0]; e.Record.HasLastWords {
			wanted = append(wanted, types.NamespacedName{Namespace: e.Namespace, Name: e.Name})
		}
	}
	isWanted := sets.New(wanted...)
	read := func(namespace string, options metav1.ListOptions) error {
		err := kube.EachItem(ctx, c, api.GroupVersion.String(), namespace, "podlastwords", options, func(words api.PodLastWords) error {
			if isWanted.Has(types.NamespacedName{Namespace: words.Namespace, Name: words.Name}) {
				ex.words = append(ex.words, words)
			}
			return nil
		})
		ex.wordsDenied = ex.wordsDenied || apierrors.IsForbidden(err)
		if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			return nil
		}
		return err
	}
	if len(wanted) > maxSingleReads {
		if err := read(c.Namespace, metav1.ListOptions{}); err != nil || !ex.wordsDenied || c.Namespace != "" {
			return err
		}
		ex.wordsCut = true
		wanted = wanted[:maxSingleReads] // the user may still be allowed in some namespaces
	}
	for _, words := range wanted {
		options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", words.Name).String()}
		if err := read(words.Namespace, options); err != nil {
			return err
		}
	}
	return nil
}

func (ex explanation) printLastWords(p *output.Printer, e api.PodEpitaph) {
	i := slices.IndexFunc(ex.words, func(w api.PodLastWords) bool { return w.Namespace == e.Namespace && w.Name == e.Name })
	if i < 0 {
		if e.Record.HasLastWords && ex.wordsDenied {
			p.Line(`  Its last words need the role "view" in namespace %s%s.`, e.Namespace, output.OnlyIf(ex.wordsCut, ", and -n to name it"))
		}
		return
	}
	words := ex.words[i].Words
	earlier := slices.ContainsFunc(e.Record.Containers, func(c api.ContainerRecord) bool {
		return c.Name == words.Container && len(c.Attempts) > 0 && c.Attempts[len(c.Attempts)-1].ID != words.Run
	})
	quote := func(title string, lines []string) {
		if len(lines) > 0 {
			p.Line(`  %s of container "%s"%s:`, title, words.Container, output.OnlyIf(earlier, ", from an earlier run"))
		}
		for _, line := range lines {
			p.Line("    | %s", line)
		}
	}
	quote("Termination message", words.Message)
	quote("Last words", words.Log)
}
