package watch

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func TestOnlyAVerdictThatWasStoredSinceIsReplayed(t *testing.T) {
	const before, since, after = 100, 200, 300
	ended := &api.PodEnd{ReasonCode: api.Deleted, Time: metav1.Unix(after, 0)}
	for name, c := range map[string]struct {
		written string // the fields of whoever wrote after that time
		crashed int64
		end     *api.PodEnd
		want    string
	}{
		"a late verdict":          {`{"f:record": {"f:reason": {}}}`, before, nil, "[Crashed]"},
		"the trimmer's count":     {`{"f:trimmed": {}}`, before, nil, "[]"},
		"an annotation":           {`{"f:metadata": {"f:annotations": {"f:record": {}}}}`, before, nil, "[]"},
		"the end of an old loop":  {`{"f:record": {}}`, before, ended, "[Deleted]"},
		"a loop and then its end": {`{"f:record": {}}`, since, ended, "[Crashed Deleted]"},
	} {
		fields := &metav1.FieldsV1{}
		if err := fields.UnmarshalJSON([]byte(c.written)); err != nil {
			t.Fatal(err)
		}
		e := &api.PodEpitaph{Record: api.PodRecord{ReasonCode: api.Crashed, Time: metav1.Unix(c.crashed, 0), End: c.end}}
		e.CreationTimestamp = metav1.Unix(before, 0)
		e.ManagedFields = []metav1.ManagedFieldsEntry{{Time: new(metav1.Unix(after, 0)), FieldsV1: fields}}
		var got []api.ReasonCode
		for _, verdict := range verdictsSince(e, time.Unix(since, 0)) {
			got = append(got, verdict.Record.ReasonCode)
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
