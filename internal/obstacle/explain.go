package obstacle

import (
	"fmt"
	"regexp"
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// Explanation is an obstacle in words.
type Explanation struct {
	Sentence, Advice string
	Fault            api.Fault
}

var (
	wrongImage  = regexp.MustCompile(`not found|manifest unknown|not present with pull policy|[Ii]nvalid|no match for platform`)
	wrongConfig = regexp.MustCompile(`runAsNonRoot|no command specified|apparmor|seccomp|unable to find (user|group)`)
)

// Explain blames nobody where the cause could be the pod's or the cluster's.
func Explain(o *api.Obstacle) Explanation {
	subject := "The pod"
	if o.Container != "" {
		subject = `Container "` + o.Container + `"`
	}
	say := func(what, advice string, fault api.Fault) Explanation {
		return Explanation{fmt.Sprintf("%s %s: %s.", subject, what, o.Message), advice, fault}
	}
	workloadIf := func(pattern *regexp.Regexp) api.Fault {
		if pattern.MatchString(o.Message) {
			return api.FaultWorkload
		}
		return api.FaultUnknown
	}
	switch o.Kind {
	case api.ObstacleScheduling:
		return say("could not be scheduled", "Ask for less, loosen its selectors, or add a node that has what it needs.", api.FaultUnknown)
	case api.ObstacleImage:
		return say("could not get its image", "Check the image's name and tag, the imagePullSecrets and the registry.", workloadIf(wrongImage))
	case api.ObstacleSecret:
		return say("needs a Secret that is missing", "Create that Secret or key in the pod's namespace, or correct its name.", api.FaultWorkload)
	case api.ObstacleConfigMap:
		return say("needs a ConfigMap that is missing", "Create that ConfigMap or key in the pod's namespace, or correct its name.", api.FaultWorkload)
	case api.ObstacleMount:
		return say("could not mount a volume", "Check the volume's spec, its claim and its storage driver.", api.FaultUnknown)
	case api.ObstacleSandbox:
		return say("could not get a sandbox", "Check the node's network plugin and runtime, and the pod's runtimeClassName.", api.FaultUnknown)
	case api.ObstacleMemoryLimit:
		return explainLimit(subject, o.Message)
	}
	return say("could not be created", "Correct what the message names in the container's spec.", workloadIf(wrongConfig))
}

func explainLimit(subject, limit string) Explanation {
	sentence := fmt.Sprintf("%s has a memory limit of %s, which is too small to start in.", subject, limit)
	if number, milli := strings.CutSuffix(limit, "m"); milli {
		return Explanation{sentence + ` The suffix "m" means thousandths of a byte.`, "Write the limit as " + number + "Mi.", api.FaultWorkload}
	}
	return Explanation{sentence, "Raise the limit to at least 16Mi. A number without a suffix is in bytes.", api.FaultWorkload}
}
