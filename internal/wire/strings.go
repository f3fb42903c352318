package wire

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"epitaph.dev/epitaph/internal/text"
)

// CleanStrings escapes and bounds every string in a message, and in the messages within it. It leaves the keys of maps.
func CleanStrings(message proto.Message, limit int) { cleanFields(message.ProtoReflect(), limit) }

func cleanFields(message protoreflect.Message, limit int) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, entry protoreflect.Value) bool {
				value.Map().Set(key, cleanValue(field.MapValue(), entry, limit))
				return true
			})
		case field.IsList():
			for i := range value.List().Len() {
				value.List().Set(i, cleanValue(field, value.List().Get(i), limit))
			}
		default:
			message.Set(field, cleanValue(field, value, limit))
		}
		return true
	})
}

func cleanValue(field protoreflect.FieldDescriptor, value protoreflect.Value, limit int) protoreflect.Value {
	if field.Kind() == protoreflect.StringKind {
		return protoreflect.ValueOfString(text.Clean(value.String(), limit))
	}
	if field.Kind() == protoreflect.MessageKind {
		cleanFields(value.Message(), limit)
	}
	return value
}
