package obstacle

import (
	"fmt"
	"regexp"
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

var (
	wrongImage  = regexp.MustCompile(`not found|manifest unknown|not present with pull policy|[Ii]nvalid|no match for platform`)
	wrongConfig = regexp.MustCompile(`runAsNonRoot|no command specified|apparmor|seccomp|unable to find (user|group)`)
)

// Blames points to nobody where the cause could be the pod's or the cluster's.
func Blames(o *api.Obstacle) api.Fault {
	switch o.Kind {
	case api.ObstacleSecret, api.ObstacleConfigMap, api.ObstacleMemoryLimit:
		return api.FaultWorkload
	}
	if o.Kind == api.ObstacleCreation && strings.Contains(o.Message, "error looking up service account") {
		return api.FaultWorkload
	}
	if o.Kind == api.ObstacleImage && wrongImage.MatchString(o.Message) || o.Kind == api.ObstacleConfig && wrongConfig.MatchString(o.Message) {
		return api.FaultWorkload
	}
	return api.FaultUnknown
}

var explanations = map[string]struct{ what, advice string }{
	api.ObstacleCreation:   {"could not be created", "Supply what that message asks for, such as a service account or room in a quota."},
	api.ObstacleScheduling: {"could not be scheduled", "Ask for less, loosen its selectors, or add a node that has what it needs."},
	api.ObstacleImage:      {"could not get its image", "Check the image's name and tag, the imagePullSecrets and the registry."},
	api.ObstacleSecret:     {"needs a Secret that is missing", "Create that Secret or key in the pod's namespace, or correct its name."},
	api.ObstacleConfigMap:  {"needs a ConfigMap that is missing", "Create that ConfigMap or key in the pod's namespace, or correct its name."},
	api.ObstacleMount:      {"could not mount a volume", "Check the volume's spec, its claim and its storage driver."},
	api.ObstacleSandbox:    {"could not get a sandbox", "Check the node's network plugin and runtime, and the pod's runtimeClassName."},
	api.ObstacleDevice:     {"could not get its device", "Check its ResourceClaim, and that the device's DRA driver runs on that node."},
	api.ObstacleConfig:     {"could not be created", "Correct what the message names in the container's spec."},
}

// Explain words an obstacle. The plugin does so too, for a pod that still waits.
func Explain(o *api.Obstacle) (sentence, advice string) {
	subject := "The pod"
	if o.Container != "" {
		subject = `Container "` + o.Container + `"`
	}
	if o.Kind != api.ObstacleMemoryLimit {
		return fmt.Sprintf("%s %s: %s.", subject, explanations[o.Kind].what, o.Message), explanations[o.Kind].advice
	}
	sentence = fmt.Sprintf("%s has a memory limit of %s, which is too small to start in.", subject, o.Message)
	if number, milli := strings.CutSuffix(o.Message, "m"); milli {
		return sentence + ` The suffix "m" means thousandths of a byte.`, "Write the limit as " + number + "Mi."
	}
	return sentence, "Raise the limit to at least 16Mi. A number without a suffix is in bytes."
}
