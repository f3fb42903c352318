package fakeapi

import (
	"encoding/binary"
	"encoding/json"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

var (
	known = func() *runtime.Scheme {
		s := runtime.NewScheme()
		utilruntime.Must(errors.Join(scheme.AddToScheme(s), api.AddToScheme(s)))
		return s
	}()
	protobufCodec = protobuf.NewSerializer(known, known)
	decoder       = serializer.NewCodecFactory(known).UniversalDeserializer()
)

func newObject(kind schema.GroupVersionKind) runtime.Object {
	object, err := known.New(kind)
	utilruntime.Must(err)
	object.GetObjectKind().SetGroupVersionKind(kind)
	return object
}

func (r *Request) isCustom() bool { return kinds[r.Resource].Group == api.GroupVersion.Group }

// usesJSON holds for custom resources, which have no protobuf, and for a client that takes nothing else.
func (r *Request) usesJSON() bool { return r.isCustom() || r.wantsJSON }

func (r *Request) contentType() string {
	if r.usesJSON() {
		return runtime.ContentTypeJSON
	}
	return runtime.ContentTypeProtobuf
}

func (r *Request) encode(object runtime.Object) []byte {
	if r.metadataOnly {
		object = metadataOf(object)
	}
	if r.usesJSON() {
		return mustJSON(object)
	}
	encoded, err := runtime.Encode(protobufCodec, object)
	utilruntime.Must(err)
	return encoded
}

// encodeEvent makes one frame of a watch.
func (r *Request) encodeEvent(kind apiwatch.EventType, object Object) []byte {
	e := &metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: r.encode(object)}}
	if r.usesJSON() {
		return mustJSON(e)
	}
	encoded, err := e.Marshal()
	utilruntime.Must(err)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(encoded))), encoded...)
}

func metadataOf(object runtime.Object) runtime.Object {
	if one, ok := object.(Object); ok {
		partial := meta.AsPartialObjectMetadata(one)
		partial.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata"))
		return partial
	}
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadataList"))
	list.ResourceVersion = object.(metav1.ListInterface).GetResourceVersion()
	utilruntime.Must(meta.EachListItem(object, func(item runtime.Object) error {
		list.Items = append(list.Items, *meta.AsPartialObjectMetadata(item.(Object)))
		return nil
	}))
	return list
}

func mustJSON(object runtime.Object) []byte {
	encoded, err := json.Marshal(object)
	utilruntime.Must(err)
	return encoded
}
