package debug

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"epitaph.dev/epitaph/agent/internal/cluster"
	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/signals"
	"epitaph.dev/epitaph/agent/internal/sources"
	"epitaph.dev/epitaph/agent/internal/storage"
)

func TestThePageDrawsEachPodsHistory(t *testing.T) {
	asked := ""
	answer := httptest.NewRecorder()
	Pages{
		Pods: func() []cluster.Pod { return nil }, Signals: func() signals.Report { return signals.Report{} }, Events: &Recent{},
		Sources: new(sources.Board).All, Coverage: func() coverage.Coverage { return coverage.Coverage{Channels: []coverage.Channel{{Name: "ebpf"}}} },
		Disk:    func() storage.Report { return storage.Report{Pods: []storage.PodReport{{Name: "<b>", UID: "1"}}} },
		History: func(uid string) []int64 { asked = uid; return make([]int64, storage.HistorySpan/storage.HistoryStep+1) },
	}.Handler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
	if page := answer.Body.String(); asked != "1" || !strings.Contains(page, `<polyline points="0`) || !strings.Contains(page, "&lt;b&gt;") {
		t.Errorf("got %d:\n%s", answer.Code, page)
	}
}
