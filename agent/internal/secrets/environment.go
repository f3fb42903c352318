package secrets

import (
	"regexp"
	"slices"
	"strings"

	"epitaph.dev/epitaph/agent/internal/kube"
)

// Nothing on the node tells the variables of a Secret in envFrom from the image's, a ConfigMap's or the kubelet's. So all of them
// count as secret, but for these, whose values are in many a diagnosis.
var (
	ofImage   = regexp.MustCompile(`^(?:PATH|HOME|HOSTNAME|TERM|LANG|LC_ALL|LD_LIBRARY_PATH|PYTHONPATH|GOPATH|\w+_HOME|\w+_VERSION)=`)
	ofService = regexp.MustCompile(`^\w+_(?:SERVICE_HOST|SERVICE_PORT\w*|PORT|PORT_\d+_[A-Z_]+)=` +
		`(?:\d{1,5}|[\d.]+\.\d+|[0-9a-f]*:[0-9a-f:]+|(?:tcp|udp|sctp)(?:://[\d.a-f:\[\]]+)?)$`)
)

// inEnvironment picks the values of Secrets from entries of the form NAME=value.
func inEnvironment(secrets kube.Secrets, environment []string) (values []string) {
	for _, entry := range environment {
		name, value, _ := strings.Cut(entry, "=")
		if !secrets.MayHold(name) {
			continue
		}
		if slices.Contains(secrets.Variables, name) || !ofImage.MatchString(entry) && !ofService.MatchString(entry) {
			values = append(values, value)
		}
	}
	return values
}
