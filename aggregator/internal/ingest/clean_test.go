package ingest

import (
	"cmp"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// fill sets every field of a message, and of those in it, to a value that the checks accept.
func fill(m protoreflect.Message) {
	for i := range m.Descriptor().Fields().Len() {
		switch field := m.Descriptor().Fields().Get(i); {
		case field.ContainingOneof() == wire.EventKinds:
		case field.IsMap():
			fill(m.Mutable(field).Map().Mutable(protoreflect.ValueOfString("key").MapKey()).Message())
		case field.IsList() && field.Message() != nil:
			fill(m.Mutable(field).List().AppendMutable().Message())
		case field.IsList():
			m.Mutable(field).List().Append(validValue(field))
		case field.Message() != nil:
			fill(m.Mutable(field).Message())
		default:
			m.Set(field, validValue(field))
		}
	}
}

func validValue(field protoreflect.FieldDescriptor) protoreflect.Value {
	switch field.Kind() {
	case protoreflect.StringKind:
		words := map[protoreflect.Name]string{"resource": wire.Disk, "cause": wire.CauseLevel}
		return protoreflect.ValueOfString(cmp.Or(words[field.Name()], "text"))
	case protoreflect.BytesKind:
		panic("this test cannot tell whether bytes are checked: " + field.FullName())
	case protoreflect.Int64Kind:
		return protoreflect.ValueOfInt64(1)
	default:
		return field.Default()
	}
}

// eachText visits each string field, with a function that replaces it.
func eachText(m protoreflect.Message, path string, visit func(path, value string, set func(string))) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		path := path + "." + string(field.Name())
		one := func(value protoreflect.Value, set func(protoreflect.Value)) {
			switch v := value.Interface().(type) {
			case string:
				visit(path, v, func(s string) { set(protoreflect.ValueOfString(s)) })
			case protoreflect.Message:
				eachText(v, path, visit)
			}
		}
		switch {
		case field.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, v protoreflect.Value) bool {
				one(v, func(v protoreflect.Value) { value.Map().Set(key, v) })
				return true
			})
		case field.IsList():
			one(value.List().Get(0), func(v protoreflect.Value) { value.List().Set(0, v) })
		default:
			one(value, func(v protoreflect.Value) { m.Set(field, v) })
		}
		return true
	})
}

// demandEachTextChecked puts hostile text in one field at a time. The message must then be refused, or the text made safe.
func demandEachTextChecked[M proto.Message](t *testing.T, valid M, check func(M) bool) {
	t.Helper()
	if !check(proto.CloneOf(valid)) {
		t.Fatalf("a valid message is refused: %v", valid)
	}
	eachText(valid.ProtoReflect(), "", func(path, was string, set func(string)) {
		for _, hostile := range []string{"a\x1b[2Jb\n", strings.Repeat("a", 2000)} {
			set(hostile)
			sent := proto.CloneOf(valid)
			if check(sent) {
				eachText(sent.ProtoReflect(), "", func(_, got string, _ func(string)) {
					if len(got) > 1024 || strings.ContainsAny(got, "\x1b\n") {
						t.Errorf("%s is passed on unchecked", path)
					}
				})
			}
		}
		set(was)
	})
}

func TestEveryKindOfEventAndEveryTextInItIsChecked(t *testing.T) {
	for i := range wire.EventKinds.Fields().Len() {
		kind := wire.EventKinds.Fields().Get(i)
		t.Run(string(kind.Name()), func(t *testing.T) {
			rule, listed := eventRules[kind.Name()]
			if !listed {
				t.Fatal("eventRules has no row for it")
			}
			event := &epitaphv1.Event{} // Service.validate replaces its node
			if rule.aboutPod {
				event.Pod = &epitaphv1.PodRef{Uid: "uid", Namespace: "namespace", Name: "name"}
			}
			fill(event.ProtoReflect().Mutable(kind).Message())
			if rule.valid != nil {
				demandEachTextChecked(t, event, clean)
			} else if clean(event) {
				t.Error("an agent may send it")
			}
		})
	}
}

func TestEveryTextInAStatusIsChecked(t *testing.T) {
	status := &epitaphv1.Status{Pressures: []*epitaphv1.Pressure{{}}, Threats: []*epitaphv1.Threat{{}}}
	fill(status.GetPressures()[0].ProtoReflect())
	fill(status.GetThreats()[0].ProtoReflect())
	demandEachTextChecked(t, status, cleanStatus)
}

func TestAnEventNeedsAKindAndTheRightSubject(t *testing.T) {
	loss := &epitaphv1.Event_Loss{Loss: &epitaphv1.Loss{Where: "spool"}}
	exit := &epitaphv1.Event_ContainerExit{ContainerExit: &epitaphv1.ContainerExit{ContainerId: "id"}}
	for name, event := range map[string]*epitaphv1.Event{
		"none":                  nil,
		"no kind":               {},
		"an exit without a pod": {Kind: exit},
		"a loss with one":       {Kind: loss, Pod: &epitaphv1.PodRef{Uid: "uid"}},
		"an invalid time":       {Kind: loss, Time: &timestamppb.Timestamp{Nanos: -1}},
	} {
		if clean(event) {
			t.Errorf("%s is accepted", name)
		}
	}
}
