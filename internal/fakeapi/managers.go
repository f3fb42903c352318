package fakeapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// noteWriter keeps the managed fields of a custom resource, for its top-level fields only. A manager comes to own those that it
// changes, and its time is that of its last write. before is nil for a creation.
func (r *Request) noteWriter(before, after Object) {
	if !r.isCustom() {
		return
	}
	var entries []metav1.ManagedFieldsEntry
	var old, now map[string]json.RawMessage
	if before != nil {
		entries = slices.Clone(before.GetManagedFields())
		utilruntime.Must(json.Unmarshal(mustJSON(before), &old))
	}
	utilruntime.Must(json.Unmarshal(mustJSON(after), &now))

	manager := cmp.Or(r.query.Get("fieldManager"), "client")
	owned := map[string]struct{}{}
	if i := slices.IndexFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == manager }); i >= 0 {
		fields, err := entries[i].FieldsV1.MarshalJSON()
		utilruntime.Must(cmp.Or(err, json.Unmarshal(fields, &owned)))
		entries = slices.Delete(entries, i, i+1)
	}
	for name, value := range now {
		if !bytes.Equal(old[name], value) {
			owned["f:"+name] = struct{}{}
		}
	}
	entry := metav1.ManagedFieldsEntry{Manager: manager, Time: new(metav1.Now().Rfc3339Copy()), FieldsV1: &metav1.FieldsV1{}}
	fields, err := json.Marshal(owned)
	utilruntime.Must(cmp.Or(err, entry.FieldsV1.UnmarshalJSON(fields)))
	after.SetManagedFields(append(entries, entry))
}
