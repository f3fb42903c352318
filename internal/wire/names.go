package wire

import "strings"

// Names follows a prefix or a suffix that kustomize or Helm has put on the manifests' names. Of the objects that the
// programs make, only the Lease has it too. The zero value adds nothing.
type Names struct{ prefix, suffix string }

// NamesOf takes the name of the aggregator's Service or Deployment.
func NamesOf(service string) (names Names, ok bool) {
	prefix, suffix, ok := strings.Cut(service, Service)
	if !ok {
		return Names{}, false
	}
	return Names{prefix, suffix}, true
}

// Of returns what an object of deploy/base is called in this installation.
func (n Names) Of(name string) string { return n.prefix + name + n.suffix }
