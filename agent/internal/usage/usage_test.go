package usage

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/agent/internal/kube"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	mib = 1 << 20
	uid = "0b1f3c52-7d0e-4a55-9c1d-2f6e8a9b0c3d"
)

var id = strings.Repeat("a", 64)

// live runs a container with a limit of 1,000 MiB, whose page cache fills what it leaves. use gives MiB by seconds.
func live(t *testing.T, lifetime time.Duration, use func(seconds float64) float64) (story *epitaphv1.MemoryUse, warnings []*epitaphv1.MemoryWarning) {
	tree := cgroups.Tree{Pods: t.TempDir()}
	folder := filepath.Join(tree.Pods, "pod"+uid, id)
	write := func(name, content string) {
		_ = os.MkdirAll(folder, 0o700)
		if err := os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("../memory.max", "max")
	write("memory.max", fmt.Sprint(1000*mib))
	write("memory.current", fmt.Sprint(1000*mib))
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		pods := []kube.Pod{{UID: uid, Containers: []kube.Container{{Name: "main", ID: id, Running: true, Started: began}}}}
		s := &Sampler{
			FindTree: func() (cgroups.Tree, error) { return tree, nil },
			Emit:     func(e *epitaphv1.Event) { warnings = append(warnings, e.GetMemoryWarning()) },
		}
		s.follow(pods)
		for time.Since(began) < lifetime {
			anon := int64(use(time.Since(began).Seconds()) * mib)
			write("memory.stat", fmt.Sprintf("anon %d\nfile %d\n", anon, 1000*mib-anon))
			time.Sleep(time.Until(s.sampleDue(context.Background())))
		}
		story, _ = s.Story(id, 1000*mib, lifetime)

		_ = os.RemoveAll(folder)
		time.Sleep(2 * keepFor)
		s.sampleDue(context.Background())
		if len(s.Reports()) > 0 {
			t.Error("its history stays")
		}
	})
	return story, warnings
}

func TestShapesAndWarnings(t *testing.T) {
	for name, c := range map[string]struct {
		lifetime time.Duration
		use      func(float64) float64
		shape    string
		warns    bool
	}{
		"loading its data":       {time.Minute, func(s float64) float64 { return 50 + 15*s }, api.ShapeTooSmall, false},
		"a quick leak":           {2 * time.Minute, func(s float64) float64 { return 50 + 7.5*s }, api.ShapeLeak, true},
		"an early spike":         {time.Minute, func(float64) float64 { return 50 }, api.ShapeSpike, false},
		"a slow leak":            {3 * time.Hour, func(s float64) float64 { return 200 + s/13.6 }, api.ShapeLeak, true},
		"a leak with a GC":       {time.Hour, func(s float64) float64 { return 100 + s/4.3 + math.Mod(s, 37) }, api.ShapeLeak, true},
		"a leak after a while":   {2 * time.Hour, func(s float64) float64 { return 300 + max(s-6000, 0)*0.58 }, api.ShapeLeak, true},
		"a spike":                {time.Hour, func(s float64) float64 { return 300 + math.Mod(s, 47) }, api.ShapeSpike, false},
		"a heap that levels":     {time.Hour, func(s float64) float64 { return 900 - 850*math.Exp(-s/40) }, api.ShapeTooSmall, false},
		"a heap that stops":      {time.Hour, func(s float64) float64 { return min(50+s, 550) }, api.ShapeSpike, false},
		"growth with hours left": {time.Hour, func(s float64) float64 { return 650 + s/100 }, api.ShapeSpike, false},
		"no start":               {4 * time.Second, func(s float64) float64 { return 1 + 300*s }, api.ShapeTooSmall, false},
		"wild swings":            {time.Hour, func(s float64) float64 { return 450 + 400*math.Sin(s/25) }, "", false},
	} {
		story, warnings := live(t, c.lifetime, c.use)
		if story.GetShape() != c.shape || (len(warnings) > 0) != c.warns || len(story.GetSamples()) > maxSteps {
			t.Errorf("%s: got %v and the warnings %v", name, story, warnings)
		}
		if len(warnings) > 0 && (len(warnings) > 4 || warnings[0].GetTimeLeft().AsDuration() > warnWithin) {
			t.Errorf("%s: got the warnings %v", name, warnings)
		}
	}
}

func TestASampleAfterTheKillHidesNoLeak(t *testing.T) {
	var h history
	began := time.Now()
	for i := range int64(40) {
		h.add(sample{at: began.Add(time.Duration(i) * 8 * time.Second), bytes: 25 * i})
	}
	h.add(sample{at: began.Add(320 * time.Second), bytes: 300})
	kept := h.withoutRelease(1000)
	if shape, _, _ := kept.shape(1000, 320*time.Second); shape != api.ShapeLeak || kept.life[len(kept.life)-1] != 975 {
		t.Errorf("got %q from %v", shape, kept.life)
	}
}

func TestThrottlingIsThatOfTheLastMinutes(t *testing.T) {
	var h history
	began := time.Now()
	for i := range int64(60) {
		h.add(sample{at: began.Add(time.Duration(i) * 10 * time.Second), periods: 100 * i, throttled: 80 * max(i-40, 0)})
	}
	if got := h.throttledPercent(); got != 80 {
		t.Errorf("got %d", got)
	}
}
