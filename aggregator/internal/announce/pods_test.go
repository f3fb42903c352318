package announce

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i))
		}
	case reflect.String:
		v.SetString("text")
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.SetInt(7)
	}
}

func TestTheStreamHasEveryFact(t *testing.T) {
	var sent, got api.Facts
	fill(reflect.ValueOf(&sent).Elem())
	encoded := strings.ReplaceAll(protojson.Format(streamed(&sent)), `"7"`, "7") // protobuf quotes an int64
	if err := json.Unmarshal([]byte(encoded), &got); err != nil || !reflect.DeepEqual(got, sent) {
		t.Errorf("got %s, %v", encoded, err)
	}
}
