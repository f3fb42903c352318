package adapt

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/sizes"
)

func from[T any](t *testing.T, format string, args ...any) (object T) {
	t.Helper()
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

const ofJob = "ownerReferences: [{apiVersion: batch/v1, kind: Job, name: job, uid: job, controller: true}]"

func podWith(t *testing.T, more string) *corev1.Pod {
	return from[*corev1.Pod](t, `{metadata: {%s}, spec: {%s volumes: [{name: work, emptyDir: {sizeLimit: 32Mi}}], containers: [
  {name: main, resources: {requests: {memory: 16Mi}, limits: {memory: 32Mi}}}, {name: other, resources: {requests: {memory: 8Mi}, limits: {memory: 8Mi}}}]}}`, ofJob, more)
}

func diedAt(limit, try int64) *death {
	return &death{exceeded: &api.Exceeded{Limit: api.Limit{Resource: "memory", Container: "main"}, LimitBytes: limit * sizes.MiB, TryBytes: try * sizes.MiB}}
}

func TestBounds(t *testing.T) {
	const large = "{status: {allocatable: {memory: 1Gi, ephemeral-storage: 1Gi}}}"
	quota := func(spec string) string {
		return "{metadata: {name: q}, spec: {" + spec + "}, status: {used: {requests.memory: 10Mi, limits.memory: 10Mi}}}"
	}
	for name, c := range map[string]struct {
		spec, ranges, quotas, nodes string
		own, operator               int64
		try                         int64
		want, says                  string
	}{
		"none":                   {try: 64, want: "32Mi/64Mi", says: `Raised the memory limit of container "main" from 32Mi to 64Mi`},
		"four times":             {try: 256, want: "64Mi/128Mi", says: "It would be 256Mi, but epitaph.dev/max-memory allows no more."},
		"a cap beyond that":      {try: 256, own: 512, want: "128Mi/256Mi"},
		"a cap below the limit":  {try: 64, own: 16, want: "16Mi/32Mi", says: "leaves the memory limit"},
		"the operator's":         {try: 256, own: 512, operator: 50, want: "25Mi/50Mi", says: "--adapt-max-memory"},
		"a container's range":    {try: 64, ranges: "{metadata: {name: r}, spec: {limits: [{type: Container, max: {memory: 40Mi}}]}}", want: "20Mi/40Mi", says: "LimitRange r"},
		"a pod's range":          {try: 64, ranges: "{spec: {limits: [{type: Pod, max: {memory: 56Mi}}]}}", want: "24Mi/48Mi"},
		"a pod's ratio":          {try: 128, ranges: "{spec: {limits: [{type: Pod, maxLimitRequestRatio: {memory: 1750m}}]}}", want: "27Mi/53Mi"},
		"a range for CPU":        {try: 64, ranges: "{spec: {limits: [{type: Container, max: {cpu: 1}}]}}", want: "32Mi/64Mi"},
		"a full quota":           {try: 64, quotas: quota("hard: {limits.memory: 50Mi}"), want: "16Mi/32Mi", says: "at 32Mi: ResourceQuota q allows no more."},
		"room for requests":      {try: 64, quotas: quota("hard: {requests.memory: 38Mi}"), want: "20Mi/40Mi"},
		"another scope":          {try: 64, quotas: quota("hard: {limits.memory: 50Mi}, scopes: [Terminating]"), want: "32Mi/64Mi"},
		"its scope":              {try: 64, quotas: quota("hard: {limits.memory: 50Mi}, scopes: [NotTerminating, NotBestEffort]"), want: "16Mi/32Mi"},
		"another priority":       {try: 64, quotas: quota("hard: {limits.memory: 50Mi}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [a]}]}"), want: "32Mi/64Mi"},
		"the whole pod's":        {try: 64, spec: "resources: {limits: {memory: 44Mi}},", want: "22Mi/44Mi", says: "spec.resources"},
		"the whole pod's wish":   {try: 64, spec: "resources: {requests: {memory: 24Mi}},", want: "16Mi/32Mi"},
		"a small node":           {try: 64, nodes: "{status: {allocatable: {memory: 50Mi}}}", want: "23Mi/45Mi", says: "the largest node"},
		"a node of another pool": {try: 64, spec: "nodeSelector: {pool: a},", nodes: large + ", {metadata: {labels: {pool: a}}, status: {allocatable: {memory: 50Mi}}}", want: "23Mi/45Mi"},
		"a tainted node":         {try: 64, nodes: "{spec: {taints: [{key: gpu, effect: NoSchedule}]}, " + large[1:], want: "16Mi/32Mi"},
		"a tolerated one":        {try: 64, spec: "tolerations: [{key: gpu}],", nodes: "{spec: {taints: [{key: gpu, effect: NoSchedule}]}, " + large[1:], want: "32Mi/64Mi"},
		"a leak":                 {try: 0, want: "16Mi/32Mi"},
	} {
		pod := podWith(t, c.spec)
		if c.nodes == "" {
			c.nodes = large
		}
		s := surroundings{
			ranges: from[[]corev1.LimitRange](t, "[%s]", c.ranges), quotas: from[[]corev1.ResourceQuota](t, "[%s]", c.quotas),
			nodes: from[[]*corev1.Node](t, "[%s]", c.nodes),
		}
		p := makePlan(pod, lessonsFrom([]*death{diedAt(32, c.try)}, pod), wish{caps: Caps{Memory: c.own * sizes.MiB}}, Caps{Memory: c.operator * sizes.MiB}, s)
		own := p.pod.Spec.Containers[0].Resources
		said := fmt.Sprint(p.changes, p.warnings)
		if got := fmt.Sprint(own.Requests.Memory(), "/", own.Limits.Memory()); got != c.want || !strings.Contains(said, c.says) {
			t.Errorf("%s: got %s and %s, want %s and %q", name, got, said, c.want, c.says)
		}
		if pod.Spec.Containers[0].Resources.Limits.Memory().String() != "32Mi" {
			t.Errorf("%s: the original has changed", name)
		}
	}
}

func TestLessonsAddUp(t *testing.T) {
	volume := &death{exceeded: &api.Exceeded{Limit: api.Limit{Resource: "ephemeral-storage", Volume: "work"}, TryBytes: 48 * sizes.MiB}}
	unknown := &death{exceeded: &api.Exceeded{Limit: api.Limit{Resource: "memory", Container: "gone"}, TryBytes: sizes.MiB}}
	deaths := []*death{diedAt(96, 0), diedAt(32, 48), diedAt(48, 96), volume, unknown}
	for i := range 20 {
		deaths = append(deaths, &death{badNode: fmt.Sprint("node-", i/2)})
	}
	pod := podWith(t, "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1}]}},")
	s := surroundings{nodes: from[[]*corev1.Node](t, "[{status: {allocatable: {memory: 1Gi, ephemeral-storage: 1Gi}}}]")}
	spec := makePlan(pod, lessonsFrom(deaths, pod), wish{}, Caps{}, s).pod.Spec
	affinity := spec.Affinity.NodeAffinity
	preferred := affinity.PreferredDuringSchedulingIgnoredDuringExecution
	if spec.Containers[0].Resources.Limits.Memory().String() != "96Mi" || spec.Volumes[0].EmptyDir.SizeLimit.String() != "48Mi" ||
		len(preferred) != 2 || len(preferred[1].Preference.MatchFields) != maxAvoided || affinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		t.Errorf("got %+v", spec)
	}
}

func TestWhichNodesAreAvoided(t *testing.T) {
	for record, want := range map[string]string{
		"fault: Node": "a", "fault: Neighbor": "a", "fault: Operator": "", "fault: Workload": "", "fault: Node, facts: {follows: {podName: b}}": "",
	} {
		if got := deathOf(from[*api.PodEpitaph](t, "record: {nodeName: a, %s}", record)).(*death).badNode; got != want {
			t.Errorf("%s: got %q", record, got)
		}
	}
}

func TestWhatIsMistypedIsNamed(t *testing.T) {
	const label = `labels: {epitaph.dev/adapt-retries: "true"}, `
	for meta, want := range map[string]string{
		label + ofJob: "true 0",
		`annotations: {epitaph.dev/adapt-retries: "True "}, ` + ofJob:                         "true 0",
		label + `annotations: {epitaph.dev/max-memory: " 1Gi"}, ` + ofJob:                     "true 1073741824",
		label + `annotations: {epitaph.dev/adapted: a, epitaph.dev/max-backoff: a}, ` + ofJob: "true 0",
		label + `annotations: {workflows.argoproj.io/node-name: "a(0)"}`:                      "true 0",
		`labels: {epitaph.dev/adapt-retries: "false"}`:                                        "false 0",
		`labels: {epitaph.dev/adapt-retries: ture}`:                                           `is "ture"`,
		`labels: {epitaph.dev/adapt-retry: "true"}`:                                           "epitaph.dev/adapt-retry is none of",
		`annotations: {epitaph.io/maxMemory: 1Gi}`:                                            "epitaph.io/maxMemory is none of",
		`annotations: {epitaph.dev/max-memory: 1Gi}`:                                          "lacks the label",
		label: "only for the pods of a Job",
		label + `annotations: {epitaph.dev/max-memory: 512m}, ` + ofJob: `max-memory is "512m"`,
		label + `annotations: {epitaph.dev/max-storage: 2GB}, ` + ofJob: `max-storage is "2GB"`,
	} {
		w, err := wishOf(from[*corev1.Pod](t, "metadata: {%s}", meta))
		got := fmt.Sprint(w.wanted, " ", w.caps.Memory)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s", meta, got)
		}
	}
}

func TestTheTriesOfAnArgoStep(t *testing.T) {
	step := func(name string) string {
		return podstate.Step(podstate.Trim(podstate.Trim(from[*corev1.Pod](t, "metadata: {annotations: {workflows.argoproj.io/node-name: %q}}", name), nil), nil))
	}
	first := step("wf(0)[1].load(3:a)(0)")
	if first == "" || first != step("wf(1)[1].load(3:a)(12)") || first == step("wf(0)[1].load(4:a)(0)") || first == step("wf(0)[1].save(3:a)(0)") {
		t.Error("the steps are mixed up")
	}
}

func FuzzParseSize(f *testing.F) {
	for _, seed := range []string{"1Gi", "512m", "512", "-1Gi", "1e999999999", "99999999999999999999Ei", "", "1.5G"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if bytes, err := ParseSize(value); err == nil && (bytes < sizes.MiB || bytes > sizes.Most) {
			t.Errorf("got %d", bytes)
		}
	})
}
