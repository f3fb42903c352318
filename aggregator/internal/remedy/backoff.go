package remedy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

// leastBackOff is the kubelet's first, which a new pod would wait too.
const leastBackOff = 10 * time.Second

// recreating are the controllers that are known to replace an evicted pod, at no cost to a count of failures.
var recreating = []string{"apps/v1 ReplicaSet", "apps/v1 StatefulSet", "apps/v1 DaemonSet", "v1 ReplicationController"}

// backOffLimit is what a pod's annotations ask for.
type backOffLimit struct {
	longest time.Duration
	clean   []int32
}

func asksForLimit(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, api.MaxBackOffAnnotation) ||
		metav1.HasAnnotation(pod.ObjectMeta, api.CleanExitCodesAnnotation)
}

func backOffLimitOf(pod *corev1.Pod) (backOffLimit, error) {
	value := pod.Annotations[api.MaxBackOffAnnotation]
	longest, err := time.ParseDuration(value)
	if err != nil || longest < leastBackOff {
		return backOffLimit{}, fmt.Errorf(`%s must be a time of at least 10s, such as "30s", and is "%s"`,
			api.MaxBackOffAnnotation, text.Clean(value, 64))
	}
	w := backOffLimit{longest, []int32{0}}
	if list, ok := pod.Annotations[api.CleanExitCodesAnnotation]; ok {
		w.clean = nil
		for field := range strings.SplitSeq(list, ",") {
			code, err := strconv.ParseUint(strings.TrimSpace(field), 10, 8)
			w.clean = append(w.clean, int32(code))
			if err != nil || len(w.clean) > 256 {
				return backOffLimit{}, fmt.Errorf(`%s must list codes from 0 to 255, such as "0,3", and is "%s"`,
					api.CleanExitCodesAnnotation, text.Clean(list, 64))
			}
		}
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner == nil || !slices.Contains(recreating, owner.APIVersion+" "+owner.Kind) {
		return backOffLimit{}, errors.New(api.MaxBackOffAnnotation +
			" is only for the pods of a Deployment, ReplicaSet, StatefulSet, DaemonSet or ReplicationController")
	}
	return w, nil
}

func looping(pod *corev1.Pod, e evidence.Evidence) (candidate, bool) {
	w, err := backOffLimitOf(pod)
	if err != nil {
		return candidate{}, false
	}
	loop := cause.CleanLoop(evidence.Join(pod, e), w.clean)
	if loop == nil || loop.BackOff <= w.longest {
		return candidate{}, false
	}
	loop.MaxBackOff = w.longest
	return candidate{pod: kube.KeyOf(pod), cause: causeBackOff, version: pod.ResourceVersion, why: cause.Remedy{Loop: loop}}, true
}
