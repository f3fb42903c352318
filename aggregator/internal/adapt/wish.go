package adapt

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/sizes"
	"epitaph.dev/epitaph/internal/text"
)

// wish is what a pod asks for.
type wish struct {
	wanted bool
	caps   Caps
}

// meantForUs matches the component's keys, and near misses of them. The webhook's matchConditions have the same pattern.
var meantForUs = regexp.MustCompile(`(?i)^epitaph[^/]*/(adapt[^e]|adapt$|max.?(mem|stor))`)

var keys = []string{api.AdaptRetriesLabel, api.MaxMemoryAnnotation, api.MaxStorageAnnotation}

// wishOf takes each key as a label or as an annotation. Its error names what is mistyped.
func wishOf(pod *corev1.Pod) (w wish, err error) {
	given := map[string]string{}
	for _, marks := range []map[string]string{pod.Annotations, pod.Labels} {
		for _, key := range slices.Sorted(maps.Keys(marks)) {
			if slices.Contains(keys, key) {
				given[key] = strings.TrimSpace(marks[key])
			} else if meantForUs.MatchString(key) {
				return w, fmt.Errorf("%s is none of %s", text.Clean(key, 64), strings.Join(keys, ", "))
			}
		}
	}
	value, asks := given[api.AdaptRetriesLabel]
	switch {
	case len(given) == 0, strings.EqualFold(value, "false"):
		return w, nil
	case !asks:
		return w, fmt.Errorf(`it has a cap, but lacks the label %s: "true"`, api.AdaptRetriesLabel)
	case !strings.EqualFold(value, "true"):
		return w, fmt.Errorf(`%s is %q, and must be "true" or "false"`, api.AdaptRetriesLabel, text.Clean(value, 64))
	case !podstate.IsJob(podstate.Controller(pod)) && podstate.Step(pod) == "":
		return w, fmt.Errorf("%s works only for the pods of a Job, or of a step of an Argo workflow", api.AdaptRetriesLabel)
	}
	capOf := func(key string) int64 {
		value, has := given[key]
		bytes, sizeErr := ParseSize(value)
		if has && sizeErr != nil {
			err = cmp.Or(err, fmt.Errorf("%s is %q: %w", key, text.Clean(value, 64), sizeErr))
		}
		return bytes
	}
	w = wish{wanted: true, caps: Caps{Memory: capOf(api.MaxMemoryAnnotation), Storage: capOf(api.MaxStorageAnnotation)}}
	return w, err
}

// plainSize has no exponent, with which a quantity can take seconds to parse.
var plainSize = regexp.MustCompile(`^[0-9.]{1,20}[A-Za-z]{0,2}$`)

// ParseSize reads a cap. It refuses the likes of "512m" and "512", which Kubernetes takes for half a byte and 512 bytes.
func ParseSize(value string) (int64, error) {
	if plainSize.MatchString(value) {
		if quantity, err := resource.ParseQuantity(value); err == nil && sizes.Bytes(quantity) >= sizes.MiB {
			return quantity.Value(), nil
		}
	}
	return 0, errors.New("want a size from 1Mi to 1Pi, such as 512Mi or 2Gi")
}
