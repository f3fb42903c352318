package kube

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	// wantedFor is how long a pod stays whole after the last call of Want.
	wantedFor = 3 * time.Minute
	// siblingsFor is how long the other pods of a loaded pod's controller stay whole. They often die together.
	siblingsFor   = 30 * time.Second
	sweepInterval = 15 * time.Second
)

// Forever is for a pod that is needed until it changes.
var Forever = time.Unix(1<<40, 0)

// podStore follows the stream of pods. It has an outline of each, and holds only those whole that are in trouble or
// wanted. It implements cache.TransformingStore.
type podStore struct {
	options Options

	// telling keeps the changes in order for the handlers, which are called without mu.
	telling  sync.Mutex
	handlers []func(PodChange)

	mu       sync.RWMutex
	outlines map[types.UID]outline
	// mirrors has the static pods, which their nodes know by another UID. nodeUIDs is its reverse.
	mirrors  map[PodKey]types.UID
	nodeUIDs map[types.UID]string
	whole    map[types.UID]*wholePod
	indexes  map[string]sets.Set[types.UID]
	wanted   map[PodKey]time.Time
	// version is that of the last pod that a watch has brought.
	version string
	synced  bool
}

// wholePod is a trimmed pod, and why it is held.
type wholePod struct {
	packed  podstate.Packed
	until   time.Time
	indexes []string
}

// podVersion is one version of a pod, as it is about to be stored.
type podVersion struct {
	outline
	nodeUID string    // empty unless it is a static pod
	whole   *wholePod // nil for a healthy pod
}

// These three let a reflector gather a list of them.

func (v *podVersion) GetObjectMeta() metav1.Object {
	_, version, name := v.identity()
	return &metav1.ObjectMeta{Namespace: v.family.Value().namespace, Name: name, ResourceVersion: version}
}
func (v *podVersion) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (v *podVersion) DeepCopyObject() runtime.Object   { return v }

func newPodStore(options Options) *podStore {
	s := &podStore{
		options: options, outlines: map[types.UID]outline{}, mirrors: map[PodKey]types.UID{}, nodeUIDs: map[types.UID]string{},
		whole: map[types.UID]*wholePod{}, indexes: map[string]sets.Set[types.UID]{}, wanted: map[PodKey]time.Time{}, version: "0",
	}
	for _, index := range options.PodIndexes {
		s.indexes[index.Name] = sets.New[types.UID]()
	}
	return s
}

func (s *podStore) pack(pod *corev1.Pod) podstate.Packed {
	return podstate.Pack(podstate.Trim(pod, s.options.PodLabels))
}

func (s *podStore) versionOf(pod *corev1.Pod) *podVersion {
	v := &podVersion{outline: outlineOf(pod, s.options.PodLabels)}
	if uid := wire.PodUID(pod); uid != string(pod.UID) {
		v.nodeUID = uid
	}
	var held wholePod
	for _, needs := range s.options.NeedPod {
		if until := needs(pod); until.After(held.until) {
			held.until = until
		}
	}
	for _, index := range s.options.PodIndexes {
		if index.Match(pod) {
			held.indexes = append(held.indexes, index.Name)
			held.until = Forever
		}
	}
	if held.until.After(time.Now()) || s.wants(KeyOf(pod)) {
		held.packed = s.pack(pod)
		v.whole = &held
	}
	return v
}

func (s *podStore) wants(key PodKey) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	_, wanted := s.wanted[key]
	return wanted
}

// The next four need mu.

func (s *podStore) keyOf(uid types.UID) PodKey {
	key := PodKey{s.outlines[uid].node.Value(), string(uid)}
	if nodeUID, static := s.nodeUIDs[uid]; static {
		key.UID = nodeUID
	}
	return key
}

func (s *podStore) find(key PodKey) (uid types.UID, found bool) {
	if uid, static := s.mirrors[key]; static {
		return uid, true
	}
	uid = types.UID(key.UID)
	o, exists := s.outlines[uid]
	return uid, exists && o.node.Value() == key.Node
}

// pod returns nil where there is none.
func (s *podStore) pod(uid types.UID) (pod *corev1.Pod, whole bool) {
	if held := s.whole[uid]; held != nil {
		return held.packed.Pod(), true
	}
	o, exists := s.outlines[uid]
	if !exists {
		return nil, false
	}
	pod = o.pod()
	if nodeUID, static := s.nodeUIDs[uid]; static { // as wire.PodUID needs it
		pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: nodeUID}
		pod.Status.StartTime = &metav1.Time{}
	}
	return pod, false
}

func (s *podStore) drop(uid types.UID) {
	if _, static := s.nodeUIDs[uid]; static && s.mirrors[s.keyOf(uid)] == uid {
		delete(s.mirrors, s.keyOf(uid))
	}
	for _, index := range s.indexes {
		index.Delete(uid)
	}
	delete(s.nodeUIDs, uid)
	delete(s.whole, uid)
	delete(s.outlines, uid)
}

// put stores a version, and returns the one before it.
func (s *podStore) put(v *podVersion) (before *corev1.Pod) {
	uid, _, _ := v.identity()
	s.mu.Lock()
	defer s.mu.Unlock()
	before, _ = s.pod(uid)
	s.drop(uid) // or the map's key would keep the old text alive
	s.outlines[uid] = v.outline
	if v.nodeUID != "" {
		s.nodeUIDs[uid] = v.nodeUID
		s.mirrors[s.keyOf(uid)] = uid
	}
	if v.whole != nil {
		s.whole[uid] = v.whole
		for _, name := range v.whole.indexes {
			s.indexes[name].Insert(uid)
		}
	}
	return before
}

// tell needs telling. It leaves out a pod that has no node, unless the scheduler could not place it and it is being deleted.
func tell(handlers []func(PodChange), change PodChange) {
	pod := change.Now
	ending := change.Gone || pod.DeletionTimestamp != nil
	neverPlaced := ending && podstate.Condition(pod, corev1.PodScheduled).Status == corev1.ConditionFalse
	if pod.Spec.NodeName != "" || neverPlaced {
		for _, handle := range handlers {
			handle(change)
		}
	}
}

func (s *podStore) Transformer() cache.TransformFunc {
	return func(object any) (any, error) { return s.versionOf(object.(*corev1.Pod)), nil }
}

func (s *podStore) Add(object any) error {
	pod := object.(*corev1.Pod)
	s.telling.Lock()
	defer s.telling.Unlock()
	s.noteVersion(pod)
	v := s.versionOf(pod)
	before := s.put(v)
	if len(s.handlers) > 0 {
		tell(s.handlers, PodChange{Before: before, Now: podstate.Trim(pod, s.options.PodLabels), Held: v.whole != nil})
	}
	return nil
}

func (s *podStore) Update(object any) error { return s.Add(object) }

func (s *podStore) noteVersion(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version = pod.ResourceVersion
}

// Delete gets the pod's whole last version, also where it was healthy until then.
func (s *podStore) Delete(object any) error {
	pod := object.(*corev1.Pod)
	s.telling.Lock()
	defer s.telling.Unlock()
	s.noteVersion(pod)
	s.forget(pod.UID, PodChange{Now: podstate.Trim(pod, s.options.PodLabels), Gone: true})
	return nil
}

// forget tells of the deletion first, so that there is no moment at which nobody knows the pod.
func (s *podStore) forget(uid types.UID, change PodChange) {
	tell(s.handlers, change)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(uid)
}

// Replace takes a list. After the first, the pods that it lacks were deleted while no watch ran.
func (s *podStore) Replace(objects []any, _ string) error {
	s.telling.Lock()
	defer s.telling.Unlock()
	s.mu.RLock()
	missing := sets.KeySet(s.outlines)
	var changed []*podVersion
	for _, v := range listed[*podVersion](objects) {
		uid, _, _ := v.identity()
		missing.Delete(uid)
		if s.outlines[uid].text != v.text {
			changed = append(changed, v)
		}
	}
	s.mu.RUnlock()

	for uid := range missing {
		s.mu.RLock()
		pod, whole := s.pod(uid)
		s.mu.RUnlock()
		s.forget(uid, PodChange{Now: pod, Gone: true, OnlyOutline: !whole})
	}
	for _, v := range changed {
		before := s.put(v)
		if v.whole != nil && len(s.handlers) > 0 {
			tell(s.handlers, PodChange{Before: before, Now: v.whole.packed.Pod(), Held: true})
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.synced = true
	return nil
}

func (s *podStore) Resync() error { return nil }

func (s *podStore) hasSynced() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.synced
}

// onChange first passes the handler each pod that is held whole.
func (s *podStore) onChange(handle func(PodChange)) {
	s.telling.Lock()
	defer s.telling.Unlock()
	s.mu.RLock()
	held := slices.Collect(maps.Values(s.whole))
	s.mu.RUnlock()
	for _, pod := range held {
		tell([]func(PodChange){handle}, PodChange{Now: pod.packed.Pod(), Held: true})
	}
	s.handlers = append(s.handlers, handle)
}

// fill makes the wanted pods in a list whole, and their siblings. It takes only the version that the stream is at, so that
// the handlers still see every change. The stream brings any other by itself.
func (s *podStore) fill(pods []*corev1.Pod) {
	type owner struct {
		namespace  string
		controller types.UID
	}
	ownerOf := func(pod *corev1.Pod) owner { return owner{pod.Namespace, ClassOf(pod).Controller} }
	owners := sets.New[owner]()
	for _, pod := range pods {
		if s.wants(KeyOf(pod)) {
			owners.Insert(ownerOf(pod))
		}
	}
	for _, pod := range pods {
		if !owners.Has(ownerOf(pod)) {
			continue
		}
		held := &wholePod{packed: s.pack(pod), until: time.Now().Add(siblingsFor)}
		s.mu.Lock()
		uid, version, _ := s.outlines[pod.UID].identity()
		if version == pod.ResourceVersion && s.whole[uid] == nil {
			s.whole[uid] = held
		}
		s.mu.Unlock()
	}
}

// sweep leaves only the outlines of the pods that nobody needs any more, until the context ends.
func (s *podStore) sweep(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		now := time.Now()
		s.mu.Lock()
		defer s.mu.Unlock()
		maps.DeleteFunc(s.wanted, func(_ PodKey, until time.Time) bool { return now.After(until) })
		maps.DeleteFunc(s.whole, func(uid types.UID, held *wholePod) bool {
			_, wanted := s.wanted[s.keyOf(uid)]
			return !wanted && now.After(held.until)
		})
	}, sweepInterval)
}
