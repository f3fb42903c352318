package watch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const maxFilterEntries, maxFilterEntryBytes = 64, 253

// topic is what filters look at.
type topic struct{ namespace, node, kind, code string }

func topicOf(event *epitaphv1.Event) topic {
	code := cmp.Or(event.GetPodVerdict().GetReasonCode(), event.GetNodeVerdict().GetReasonCode())
	namespace := cmp.Or(event.GetPod().GetNamespace(), event.GetJobFailure().GetNamespace())
	t := topic{namespace: namespace, node: event.GetNode(), code: code}
	if field := event.ProtoReflect().WhichOneof(wire.EventKinds); field != nil {
		t.kind = string(field.Name())
	}
	return t
}

type filter struct {
	namespace           string
	nodes, kinds, codes []string
}

// newFilter takes any code, since a client may be newer than its aggregator.
func newFilter(request *epitaphv1.WatchRequest) (filter, error) {
	f := filter{namespace: request.GetNamespace(), nodes: request.GetNodes(), codes: request.GetCodes()}
	if f.namespace != "" && len(validation.IsDNS1123Label(f.namespace)) > 0 {
		return f, errors.New("namespace is not the name of a namespace")
	}
	for _, list := range [][]string{f.nodes, f.codes, request.GetKinds()} {
		invalid := func(s string) bool { return s == "" || len(s) > maxFilterEntryBytes }
		if len(list) > maxFilterEntries || slices.ContainsFunc(list, invalid) {
			return f, fmt.Errorf("a filter has at most %d entries, each of 1 to %d bytes", maxFilterEntries, maxFilterEntryBytes)
		}
	}
	fields := wire.EventKinds.Fields()
	for _, kind := range request.GetKinds() {
		field := cmp.Or(fields.ByTextName(kind), fields.ByJSONName(kind))
		if field == nil {
			return f, fmt.Errorf("there is no kind %q; there are %v", kind, wire.EventKindNames())
		}
		f.kinds = append(f.kinds, string(field.Name()))
	}
	return f, nil
}

func among(list []string, value string) bool { return len(list) == 0 || slices.Contains(list, value) }

// passes lets a loss through, since nobody knows which events were lost.
func (f filter) passes(t topic) bool {
	return among(f.nodes, t.node) &&
		(t.kind == "loss" || (f.namespace == "" || f.namespace == t.namespace) && among(f.kinds, t.kind) && among(f.codes, t.code))
}
