package v1alpha1

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PodLastWords is what a container said last. It has its PodEpitaph's name, and goes when that does. It is a resource of its
// own so that only those who may read the namespace's logs can read it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=podlastwords,singular=podlastword,shortName=plw
// +kubebuilder:printcolumn:name="Container",type=string,JSONPath=".words.container"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
type PodLastWords struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Words LastWords `json:"words"`
}

// PodLastWordsList is a list of PodLastWords.
//
// +kubebuilder:object:root=true
type PodLastWordsList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []PodLastWords `json:"items"`
}

// LastWords are escaped, and have tokens, keys and passwords masked.
//
// +structType=atomic
type LastWords struct {
	Container string `json:"container"`
	// The beginning of the runtime's ID.
	Run string `json:"run,omitempty"`
	// The lines of the termination message.
	Message []string `json:"message,omitempty"`
	// The end of the log, and the lines of the error above that.
	Log []string `json:"log,omitempty"`
	// How long before the container's end each line of the log was written.
	MillisecondsBefore []int64 `json:"millisecondsBefore,omitempty"`
	// The line that says why it failed, and in brackets the program's own frame.
	Headline string `json:"headline,omitempty"`
}

// AreEarlier reports whether they are of an earlier run than a record's latest.
func (w *LastWords) AreEarlier(r *PodRecord) bool {
	return slices.ContainsFunc(r.Containers, func(c ContainerRecord) bool {
		return c.Name == w.Container && len(c.Attempts) > 0 && c.Attempts[len(c.Attempts)-1].ID != w.Run
	})
}

// LastWordsKey is a label or an annotation of a pod or a namespace. It keeps Epitaph from storing their last words, unless its
// value is a plain yes.
const LastWordsKey = "epitaph.dev/last-words"

// RefusesLastWords reports whether a pod or a namespace has opted out.
func RefusesLastWords(object metav1.Object) bool {
	return optsOut(object.GetLabels()) || optsOut(object.GetAnnotations())
}

// optsOut takes a value that it does not know for a no, so that a typo stores nothing.
func optsOut(entries map[string]string) bool {
	value, set := entries[LastWordsKey]
	return set && !slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(value))
}
