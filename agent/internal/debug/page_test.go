package debug

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/diskmonitor"
	"epitaph.dev/epitaph/agent/internal/eviction"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/agent/internal/usage"
	"epitaph.dev/epitaph/internal/sources"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestThePageDrawsEachPodsHistory(t *testing.T) {
	asked := ""
	answer := httptest.NewRecorder()
	Pages{
		Pods: func() []kube.Pod { return nil }, Signals: func() eviction.Report { return eviction.Report{} }, Events: &Recent{},
		Sources: new(sources.Board).All, Coverage: func() coverage.Coverage {
			return coverage.Coverage{
				Channels: []coverage.Channel{{Name: "ebpf"}},
			}
		},
		Disk: func() diskmonitor.Report {
			return diskmonitor.Report{Pods: []diskmonitor.PodReport{{Name: "<b>", UID: "1"}}}
		},
		Memory: func() []usage.Report {
			return []usage.Report{{Pod: "<i>", LimitBytes: 26, Samples: []int64{0, 13}, StepSeconds: 2, SecondsLeft: new(int64(600))}}
		},
		History: func(uid string) []int64 {
			asked = uid
			return make([]int64, diskmonitor.HistorySpan/diskmonitor.HistoryStep+1)
		},
	}.Handler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
	if page := answer.Body.String(); asked != "1" || !strings.Contains(page, `<polyline points="0`) || !strings.Contains(page, "&lt;b&gt;") {
		t.Errorf("got %d:\n%s", answer.Code, page)
	}
	for _, want := range []string{"&lt;i&gt;", "at its limit in 10 min", `points="0,27.0 180,14.0 "`} {
		if !strings.Contains(answer.Body.String(), want) {
			t.Errorf("the page lacks %s", want)
		}
	}
}

func TestAnExitKeepsItsNamesWhenItsPodHasGone(t *testing.T) {
	pods := []kube.Pod{{Namespace: "shop", Name: "web", UID: "1", Containers: []kube.Container{{Name: "main", ID: "id"}}}}
	pages := Pages{Events: &Recent{}, Pods: func() []kube.Pod { return pods }}
	for _, ended := range []*epitaphv1.ContainerExit{{ContainerId: "id"}, {ContainerId: "other", Sandbox: true}} {
		pages.Events.Add(&epitaphv1.Event{Pod: &epitaphv1.PodRef{Uid: "1"}, Kind: &epitaphv1.Event_ContainerExit{ContainerExit: ended}}, pages.Pods)
	}
	pods = nil
	if got := pages.exits(); len(got) != 1 || got[0].Pod != "shop/web" || got[0].Container != "main" {
		t.Errorf("got %+v", got)
	}
}
