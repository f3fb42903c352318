package receivers

import (
	"maps"
	"slices"
	"strings"
	"time"

	commonv1 "go.opentelemetry.io/proto/otlp/common/v1"
	logsv1 "go.opentelemetry.io/proto/otlp/logs/v1"
	resourcev1 "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/internal/version"
	"epitaph.dev/epitaph/notifier/internal/notice"
)

const protobufType = "application/x-protobuf"

// conventionalKinds have an attribute k8s.KIND.name in the semantic conventions.
var conventionalKinds = []string{"deployment", "replicaset", "replicationcontroller", "statefulset", "daemonset", "job", "cronjob"}

var eventNames = map[notice.Kind]string{
	notice.PodDeath: "epitaph.pod.death", notice.NodeDeath: "epitaph.node.death", notice.Forecast: "epitaph.forecast",
}

func stringValue(s string) *commonv1.AnyValue {
	return &commonv1.AnyValue{Value: &commonv1.AnyValue_StringValue{StringValue: s}}
}

// attributes leaves out the empty ones.
func attributes(values map[string]string) (all []*commonv1.KeyValue) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if values[key] != "" {
			all = append(all, &commonv1.KeyValue{Key: key, Value: stringValue(values[key])})
		}
	}
	return all
}

func intAttribute(key string, value int) *commonv1.KeyValue {
	return &commonv1.KeyValue{Key: key, Value: &commonv1.AnyValue{Value: &commonv1.AnyValue_IntValue{IntValue: int64(value)}}}
}

// logRecord is a LogsData, which has the same encoding as OTLP's request.
func logRecord(m notice.Message) ([]byte, error) {
	resource := map[string]string{
		"service.name":     "epitaph",
		"k8s.cluster.name": m.Cluster, "k8s.namespace.name": m.Namespace, "k8s.node.name": m.Node,
		"k8s.pod.name": m.Pod, "k8s.pod.uid": m.PodUID, "k8s.container.name": m.Container,
	}
	if kind := strings.ToLower(m.OwnerKind); slices.Contains(conventionalKinds, kind) {
		resource["k8s."+kind+".name"] = m.OwnerName
	}
	for key, value := range m.Labels {
		resource["k8s.pod.label."+key] = value
	}
	own := attributes(map[string]string{
		"log.record.uid": messageID(m), "epitaph.owner.kind": m.OwnerKind, "epitaph.owner.name": m.OwnerName,
		"epitaph.code": m.Code, "epitaph.fault": m.Fault, "epitaph.retryable": m.Retryable,
		"epitaph.fingerprint": m.Fingerprint, "epitaph.outcome": m.Outcome,
		"epitaph.advice": m.Advice, "epitaph.command": m.Command, "epitaph.last_words": strings.Join(m.LastWords, "\n"),
	})
	record := &logsv1.LogRecord{
		TimeUnixNano:         uint64(m.Time.UnixNano()),
		ObservedTimeUnixNano: uint64(time.Now().UnixNano()),
		SeverityNumber:       logsv1.SeverityNumber_SEVERITY_NUMBER_WARN,
		SeverityText:         "WARN",
		EventName:            eventNames[m.Kind],
		Body:                 stringValue(m.Reason),
		Attributes:           append(own, intAttribute("epitaph.count", m.Count), intAttribute("epitaph.new", m.New)),
	}
	scope := &commonv1.InstrumentationScope{Name: "epitaph-notifier", Version: version.String()}
	return proto.Marshal(&logsv1.LogsData{ResourceLogs: []*logsv1.ResourceLogs{{
		Resource:  &resourcev1.Resource{Attributes: attributes(resource)},
		ScopeLogs: []*logsv1.ScopeLogs{{Scope: scope, LogRecords: []*logsv1.LogRecord{record}}},
	}}})
}

// readOTLP finds the reason in a failure's google.rpc.Status, and a rejection in a success's ExportLogsServiceResponse.
// The latter's generated type is not used, since its package would bring in a gRPC gateway.
func readOTLP(a answer) answer {
	const statusMessage, partialSuccess, rejectedLogRecords, errorMessage = 2, 1, 1, 2
	switch {
	case a.status/100 == 2:
		partial := bytesField(a.body, partialSuccess)
		rejected, _ := protowire.ConsumeVarint(field(partial, rejectedLogRecords, protowire.VarintType))
		a.dropped, a.body = rejected > 0, bytesField(partial, errorMessage)
	case strings.HasPrefix(a.header.Get("Content-Type"), protobufType): // a proxy's answer is not
		a.body = bytesField(a.body, statusMessage)
	}
	return a
}

// field returns the rest of a protobuf message from a field's value on, or nil.
func field(message []byte, wanted protowire.Number, wantedType protowire.Type) []byte {
	for {
		number, wireType, tagBytes := protowire.ConsumeTag(message)
		if tagBytes < 0 {
			return nil
		}
		message = message[tagBytes:]
		if number == wanted && wireType == wantedType {
			return message
		}
		valueBytes := protowire.ConsumeFieldValue(number, wireType, message)
		if valueBytes < 0 {
			return nil
		}
		message = message[valueBytes:]
	}
}

// bytesField returns what there is of a value that maxAnswerBytes has cut short.
func bytesField(message []byte, number protowire.Number) []byte {
	rest := field(message, number, protowire.BytesType)
	length, lengthBytes := protowire.ConsumeVarint(rest)
	if lengthBytes < 0 {
		return nil
	}
	rest = rest[lengthBytes:]
	return rest[:min(length, uint64(len(rest)))]
}
