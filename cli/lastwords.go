package main

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

func (c *cluster) addLastWords(ctx context.Context, ex *explanation) error {
	for _, group := range ex.groups() {
		e := group[0]
		if !e.Record.HasLastWords {
			continue
		}
		options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", e.Name).String()}
		found, err := listAll[api.PodLastWords](ctx, c, api.GroupVersion.String(), e.Namespace, "podlastwords", options)
		switch {
		case apierrors.IsForbidden(err):
			ex.wordsDenied = true
		case err != nil && !apierrors.IsNotFound(err):
			return err
		}
		ex.words = append(ex.words, found...)
	}
	return nil
}

func (ex explanation) printLastWords(p *printer, e api.PodEpitaph) {
	i := slices.IndexFunc(ex.words, func(w api.PodLastWords) bool { return w.Namespace == e.Namespace && w.Name == e.Name })
	if i < 0 {
		if e.Record.HasLastWords && ex.wordsDenied {
			p.line(`  Its last words need the role "view" in namespace %s.`, e.Namespace)
		}
		return
	}
	words := ex.words[i].Words
	earlier := slices.ContainsFunc(e.Record.Containers, func(c api.ContainerRecord) bool {
		return c.Name == words.Container && len(c.Attempts) > 0 && c.Attempts[len(c.Attempts)-1].ID != words.Run
	})
	quote := func(title string, lines []string) {
		if len(lines) > 0 {
			p.line(`  %s of container "%s"%s:`, title, words.Container, onlyIf(earlier, ", from an earlier run"))
		}
		for _, line := range lines {
			p.line("    | %s", line)
		}
	}
	quote("Termination message", words.Message)
	quote("Last words", words.Log)
}
