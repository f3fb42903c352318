package v1alpha1

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

// e2e/faults also takes these through an upgrade of the real CRDs.
func TestTheRecordsOfEachReleaseAreReadAndWrittenWhole(t *testing.T) {
	scheme := runtime.NewScheme()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(AddToScheme(scheme))
	files, _ := filepath.Glob("testdata/*.yaml")
	checked := 0
	for _, file := range files {
		content, err := os.ReadFile(file)
		must(err)
		for _, stored := range strings.Split(string(content), "---\n")[1:] {
			var kind metav1.TypeMeta
			must(yaml.Unmarshal([]byte(stored), &kind))
			record, err := scheme.New(kind.GroupVersionKind())
			must(err)
			must(yaml.UnmarshalStrict([]byte(stored), record))
			written, err := yaml.Marshal(record)
			must(err)
			if string(written) != stored {
				t.Errorf("%s: got\n%s\nwant\n%s", file, written, stored)
			}
			checked++
		}
	}
	if checked < 5 {
		t.Errorf("only %d records were found", checked)
	}
}
