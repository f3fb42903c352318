package nodedeath

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// death takes "NODE MINUTE SIGNATURE WORKLOAD…".
func death(description string) *api.NodeEpitaph {
	words := strings.Fields(description)
	minutes, _ := time.ParseDuration(words[1] + "m")
	r := api.NodeRecord{
		NodeName: words[0], Time: metav1.NewTime(time.Unix(0, 0).Add(minutes)), Signature: words[2], ReasonCode: api.NodeKernelPanic,
	}
	for _, name := range words[3:] {
		kind := map[bool]string{true: "DaemonSet", false: "Job"}[name == "daemon" || name == "impostor"]
		r.Pods = append(r.Pods, api.LostPod{Containers: []string{"id"}, Owner: &api.Owner{Kind: kind, Name: name}})
	}
	return &api.NodeEpitaph{ObjectMeta: metav1.ObjectMeta{Name: words[0]}, Record: r}
}

func TestSuspects(t *testing.T) {
	spreadOf := func(pod *api.LostPod) spread {
		s := spread{used: 2, cluster: 100, inPool: map[string]bool{}}
		poolSize := 100
		switch pod.Owner.Name {
		case "daemon":
			return spread{ofItsNode: true}
		case "wide":
			s.used = 60
		case "pooled":
			poolSize = 4
		case "gone":
			return spread{used: 2, cluster: 100}
		}
		for i := range 100 {
			s.inPool[fmt.Sprint("n", i)] = i < poolSize
		}
		return s
	}
	var storm []string
	for i := range 100 {
		storm = append(storm, fmt.Sprint("n", i, " 0 s"))
	}
	for name, c := range map[string]struct {
		deaths []string // the last is the one to judge
		want   string
	}{
		"three panics":             {[]string{"a 0 s job wide daemon", "b 0 s job wide daemon", "c 0 s job job wide daemon other"}, "job"},
		"a claim to be a daemon":   {[]string{"a 0 s impostor daemon", "b 0 s impostor daemon", "c 0 s impostor daemon"}, "impostor"},
		"two":                      {[]string{"a 0 s job", "c 9 s job"}, ""},
		"other signatures":         {[]string{"a 0 s job", "b 5 t job", "c 9 s job"}, ""},
		"one bad machine":          {[]string{"a 0 s job", "a 5 s job", "a 9 s job"}, ""},
		"long ago":                 {[]string{"a 0 s job", "b 2000 s job", "c 2001 s job"}, ""},
		"unexplained reboots":      {[]string{"a 0 unexplained job", "b 5 unexplained job", "c 9 unexplained job"}, "job"},
		"a rack's power":           {[]string{"a 0 unexplained job", "b 0 unexplained job", "c 0.5 unexplained job"}, ""},
		"three among a hundred":    {append(storm, "a 0 s job", "b 0 s job", "c 0 s job"), ""},
		"a pool of four":           {[]string{"n0 0 s pooled", "n1 1 s pooled", "n2 2 s pooled"}, "pooled?"},
		"a pool that is not known": {[]string{"a 0 s gone", "b 1 s gone", "c 2 s gone"}, "gone?"},
		"two that move as one":     {[]string{"a 0 s job twin", "b 1 s job twin", "c 2 s job twin"}, "job twin"},
	} {
		var all []*api.NodeEpitaph
		for _, description := range c.deaths {
			all = append(all, death(description))
		}
		var got []string
		found, possible := suspects(&all[len(all)-1].Record, slices.Clone(all), spreadOf)
		for _, s := range found {
			got = append(got, s.Name)
		}
		for _, s := range possible {
			got = append(got, s.Name+"?")
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %q", name, got, c.want)
		}
	}
}

func TestPanicsAreKeptLongest(t *testing.T) {
	oldPanic := death("old 75 s")
	ancient := death("ancient 0 s")
	pending := death("pending 0 s")
	acted := death("acted 1 s")
	oldReboot := death("oldReboot 80 s")
	reboot := death("reboot 99 s")
	pending.Record.Outcome = api.OutcomePending
	acted.Record.Acted = new(metav1.Unix(99*60, 0))
	oldReboot.Record.ReasonCode = api.NodeRebooted
	reboot.Record.ReasonCode = api.NodeRebooted
	for count, want := range map[int]string{9: "oldReboot ancient", 3: "oldReboot reboot ancient", 1: "oldReboot reboot ancient old"} {
		var got []string
		trimmer := Trimmer{MaxAge: 10 * time.Minute, MaxCount: count, BudgetWindow: 10 * time.Minute}
		for _, e := range trimmer.surplus([]*api.NodeEpitaph{oldPanic, ancient, pending, acted, oldReboot, reboot}, time.Unix(100*60, 0)) {
			got = append(got, e.Name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("with room for %d: got %v, want %s", count, got, want)
		}
	}
}

func TestNamesAreValidAndDistinct(t *testing.T) {
	long := strings.Repeat("abcdefg.", 31) + "x"
	names := map[string]bool{}
	for _, boot := range [][2]string{{"n", "1"}, {"n", "2"}, {long, "1"}, {long + "y", "1"}, {"n", ""}} {
		name := recordName(boot[0], boot[1])
		if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 || names[name] {
			t.Errorf("%s: %v", name, problems)
		}
		names[name] = true
	}
}

func TestOnlyAPodThatCannotMoveIsExcusedAsADaemon(t *testing.T) {
	requiring := func(terms ...corev1.NodeSelectorTerm) *corev1.Pod {
		return &corev1.Pod{Spec: corev1.PodSpec{Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms},
		}}}}
	}
	named := corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{"n"}}}}
	zone := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "zone", Operator: "Exists"}}}
	if !pinned(requiring(named)) || pinned(requiring(named, zone)) || pinned(&corev1.Pod{}) {
		t.Error("a pod's affinity is misread")
	}
}
