package wire

import epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"

// EventKinds has a field for each kind of Event.
var EventKinds = (&epitaphv1.Event{}).ProtoReflect().Descriptor().Oneofs().ByName("kind")

// EventKindNames returns the kinds as JSON names them.
func EventKindNames() (names []string) {
	for i := range EventKinds.Fields().Len() {
		names = append(names, EventKinds.Fields().Get(i).JSONName())
	}
	return names
}

// Held is a use with its deleted but open files.
func Held(use *epitaphv1.StorageUse) int64 { return use.GetUsedBytes() + use.GetDeletedOpenBytes() }

// FillsOutsidePods holds where a filesystem grows faster outside the pods than in all that grow.
func FillsOutsidePods(w *epitaphv1.FilesystemWarning) bool {
	var inPods int64
	for _, grower := range w.GetGrowers() {
		inPods += grower.GetPerSecond()
	}
	return w.GetOutsidePodsPerSecond() > inPods
}
