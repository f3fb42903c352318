package receivers

import (
	"maps"
	"slices"
	"strings"
	"time"

	commonv1 "go.opentelemetry.io/proto/otlp/common/v1"
	logsv1 "go.opentelemetry.io/proto/otlp/logs/v1"
	resourcev1 "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/internal/version"
	"epitaph.dev/epitaph/notifier/internal/notice"
)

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
