package verdict

import (
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// OverrunKey tells a pod's storage limits apart: a volume's, a container's or, with neither, the pod's.
type OverrunKey struct{ Volume, Container string }

// LimitOf returns the limit that a use counts against.
func LimitOf(use *epitaphv1.StorageUse) OverrunKey {
	return OverrunKey{use.GetVolume(), use.GetContainer()}
}

// Names says what the limit is on, and which field of the spec sets it.
func (k OverrunKey) Names() (subject, field string) {
	switch {
	case k.Volume != "":
		return `emptyDir "` + k.Volume + `"`, "sizeLimit"
	case k.Container != "":
		return `container "` + k.Container + `"`, "ephemeral-storage limit"
	}
	return "the pod's logs, writable layers and emptyDirs", "ephemeral-storage limit"
}

// The kubelet's messages for its three kinds of storage limit.
var (
	emptyDirLimit  = regexp.MustCompile(`^Usage of EmptyDir volume "([^"]+)" exceeds the limit "([^"]+)"\.`)
	podLimit       = regexp.MustCompile(`^Pod ephemeral local storage usage exceeds the total limit of containers (\S+)\.(?: |$)`)
	containerLimit = regexp.MustCompile(`^Container (\S+) exceeded its local ephemeral storage limit "([^"]+)"\.`)
)

func storageLimit(message string, e Evidence) (Verdict, bool) {
	var key OverrunKey
	var limit string
	if m := emptyDirLimit.FindStringSubmatch(message); m != nil {
		key.Volume, limit = m[1], m[2]
	} else if m := podLimit.FindStringSubmatch(message); m != nil {
		limit = m[1]
	} else if m := containerLimit.FindStringSubmatch(message); m != nil {
		key.Container, limit = m[1], m[2]
	} else {
		return Verdict{}, false
	}
	overrun, grew := e.Overruns[key], "grew"
	if overrun.GetUsedBytes() > overrun.GetLimitBytes() { // else only deleted files took it past, which the kubelet cannot have seen
		grew = "grew to " + text.Bytes(overrun.GetUsedBytes()) + ","
	}
	subject, field := key.Names()
	v := newVerdict(api.StorageLimitExceeded, "kubelet", "Evicted because %s %s past its %s of %s.", subject, grew, field, size(limit))
	v.Container = text.Clean(key.Container, 63)
	if overrun.GetLargestFile() != "" {
		v.add(`The file "%s" took %s.`, overrun.GetLargestFile(), text.Bytes(overrun.GetLargestFileBytes()))
	}
	return v, true
}

func size(quantity string) string {
	if parsed, err := resource.ParseQuantity(quantity); err == nil {
		return text.Bytes(parsed.Value())
	}
	return quantity
}
