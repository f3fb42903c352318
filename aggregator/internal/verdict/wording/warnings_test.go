package wording

import (
	"strings"
	"testing"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestAPodInLineLearnsWhoFillsTheDisk(t *testing.T) {
	own := &epitaphv1.PodRef{Uid: "own", Namespace: "a", Name: "victim"}
	grower := func(namespace string) *epitaphv1.Grower {
		return &epitaphv1.Grower{Pod: &epitaphv1.PodRef{Uid: "uid", Namespace: namespace, Name: "hog"}}
	}
	for _, c := range []struct {
		growers []*epitaphv1.Grower
		want    string
	}{
		{nil, ""},
		{[]*epitaphv1.Grower{{Pod: own}, grower("a")}, ""},
		{[]*epitaphv1.Grower{grower("a")}, "The cause is a neighbor that grows: hog."},
		{[]*epitaphv1.Grower{grower("b")}, "The cause is a neighbor that grows: pod uid."},
		{[]*epitaphv1.Grower{grower("a"), {Pod: own}}, "A neighbor grows faster: hog."},
	} {
		if got := (Filesystem{Warning: &epitaphv1.FilesystemWarning{Growers: c.growers}}).neighborToBlame(own); got != c.want {
			t.Errorf("%v: got %q", c.growers, got)
		}
	}
}

func TestGrowthOutsidePodsComesFirstAndBlamesNoPod(t *testing.T) {
	victim := &epitaphv1.PodRef{Uid: "victim"}
	w := &epitaphv1.FilesystemWarning{
		OutsidePodsPerSecond: 10 << 20, EvictionOrder: []*epitaphv1.PodRef{victim},
		Growers: []*epitaphv1.Grower{{Pod: &epitaphv1.PodRef{Uid: "small"}, PerSecond: 1 << 20}},
	}
	for _, said := range []string{Filesystem{Warning: w}.ToNode(), Filesystem{Warning: w}.ToNextInLine(0)} {
		if !strings.HasPrefix(said, "The cause is outside") || strings.Contains(said, "victim") || strings.Contains(said, "neighbor") {
			t.Errorf("got %q", said)
		}
	}
	w.OutsidePodsPerSecond = 1 << 10
	if said := (Filesystem{Warning: w}).ToNode(); strings.Contains(said, "outside") {
		t.Errorf("got %q", said)
	}
}
