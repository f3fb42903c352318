package kube

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/randfill"

	"epitaph.dev/epitaph/internal/podstate"
)

func TestAStoredPodIsTheTrimmedOne(t *testing.T) {
	c := &Cache{options: Options{PodLabels: []string{"team"}}}
	for seed := range int64(100) {
		var pod corev1.Pod
		randfill.NewWithSeed(seed).NilChance(0.3).NumElements(1, 2).Fill(&pod)
		pod.Labels = map[string]string{"team": "a", "other": "b"}
		pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
		stored := c.pack(&pod)
		want := podstate.Pack(podstate.Trim(&pod, c.options.PodLabels)).Pod()
		if got := stored.unpack(); !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}

		pod.Name = "replica"
		pod.UID = "other"
		pod.Spec.NodeName = "elsewhere"
		pod.Status = corev1.PodStatus{}
		if c.pack(&pod).template != stored.template {
			t.Fatalf("seed %d: a replica has a template of its own", seed)
		}
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "injected"})
		if c.pack(&pod).template == stored.template {
			t.Fatalf("seed %d: a pod with another spec shares the template", seed)
		}
	}
}
