package v1alpha1

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAnythingButAPlainYesRefusesLastWords(t *testing.T) {
	for value, want := range map[string]bool{
		"false": true, "False": true, "no": true, "off": true, "0": true, "": true, "never": true, "true, but": true,
		"true": false, "True": false, "yes": false, "on": false, "1": false,
	} {
		set := map[string]string{LastWordsKey: value}
		if got := RefusesLastWords(&metav1.ObjectMeta{Labels: set}); got != want {
			t.Errorf("the label %q: got %t", value, got)
		}
		if got := RefusesLastWords(&metav1.ObjectMeta{Annotations: set}); got != want {
			t.Errorf("the annotation %q: got %t", value, got)
		}
	}
	if RefusesLastWords(&metav1.ObjectMeta{Labels: map[string]string{"app": "false"}}) {
		t.Error("an object without the key has opted out")
	}
	yes, no := map[string]string{LastWordsKey: "true"}, map[string]string{LastWordsKey: "no"}
	if !RefusesLastWords(&metav1.ObjectMeta{Labels: yes, Annotations: no}) || !RefusesLastWords(&metav1.ObjectMeta{Labels: no, Annotations: yes}) {
		t.Error("a yes has overruled a no")
	}
}
