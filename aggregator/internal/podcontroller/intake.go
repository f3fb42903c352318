package podcontroller

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// None of the functions in this file waits.

func (j *Judge) file(key kube.PodKey, apply func(*file)) bool {
	if !j.files.change(key, apply) {
		j.Overflow(key.Node)
		return false
	}
	j.queue.Add(key)
	return true
}

// AddExit takes an exit, and calls release once no verdict that is still to be stored can need it. release must not wait.
func (j *Judge) AddExit(key kube.PodKey, exit *epitaphv1.ContainerExit, sequence uint64, release func()) {
	filed := j.file(key, func(f *file) {
		if !f.addExit(&heldExit{exit, sequence, receipt{time.Now(), release}}) {
			j.Overflow(key.Node)
		}
	})
	if !filed {
		release()
	}
}

// AddOverrun takes a pod's use beyond a limit.
func (j *Judge) AddOverrun(key kube.PodKey, overrun *epitaphv1.StorageUse) {
	j.file(key, func(f *file) { f.addOverrun(overrun) })
}

// AddPassing takes the event that tells of an overrun, and calls release as AddExit does.
func (j *Judge) AddPassing(key kube.PodKey, overrun *epitaphv1.StorageUse, sequence uint64, release func()) {
	if !j.file(key, func(f *file) { f.addPassing(overrun, &passing{sequence, receipt{time.Now(), release}}) }) {
		release()
	}
}

// AddOOM takes an OOM kill that no exit tells of.
func (j *Judge) AddOOM(key kube.PodKey, oom verdict.OOM) {
	j.file(key, func(f *file) { f.addOOM(oom) })
	if pod := j.Cache.Pod(key); pod != nil && oom.GetSource() == "ebpf" { // the other sources cannot tell a child from the main process
		j.Herald.Warn(pod, "ProcessOOMKilled", verdict.ChildOOM(pod, oom))
	}
}

// AddPressure gives each pod its share of a resource that its node is short of.
func (j *Judge) AddPressure(node string, pressure *epitaphv1.Pressure) {
	for uid, share := range verdict.SharesOf(pressure) {
		key := kube.PodKey{Node: node, UID: uid}
		pod := j.Cache.Pod(key)
		if pod == nil {
			continue
		}
		// The agent's report may lose the race with the eviction. From then on, a pod's share changes for that reason alone.
		evicted := pod.Status.Reason == "Evicted" || slices.ContainsFunc(j.Cache.Events(pod), func(e verdict.Event) bool { return e.Reason == "Evicted" })
		if wire.Finished(pod) && (!evicted || pod.Annotations[api.PodReasonAnnotation] != "") {
			continue
		}
		rival := &epitaphv1.PodRef{Uid: share.Rival.UID}
		j.Name(node, rival)
		share.Rival = verdict.Neighbor{UID: rival.GetUid(), Namespace: rival.GetNamespace(), Name: rival.GetName()}
		j.file(key, func(f *file) {
			known, ok := f.shares[pressure.GetResource()]
			if share.Rival.Name == "" && known.Rival.UID == share.Rival.UID { // it has gone meanwhile
				share.Rival = known.Rival
			}
			if !ok || !evicted {
				put(&f.shares, pressure.GetResource(), share)
			}
		})
	}
}

// AddGone takes the last version of a pod from its node, and calls release as AddExit does.
func (j *Judge) AddGone(key kube.PodKey, pod *corev1.Pod, history verdict.History, release func()) {
	filed := j.file(key, func(f *file) {
		f.recalled.letGo()
		f.recalled = recollection{podstate.Pack(podstate.Trim(pod, j.Archive.Labels)), history, receipt{time.Now(), release}}
	})
	if !filed {
		release()
	}
}

// Name fills in a reference to a pod that exists or has lately gone. elsewhere says that it is another node's.
func (j *Judge) Name(node string, ref *epitaphv1.PodRef) (elsewhere bool) {
	known, elsewhere := j.Cache.Name(node, ref)
	if !known {
		if packed := j.lastSeen(kube.PodKey{Node: node, UID: ref.GetUid()}); packed != nil {
			pod := packed.Pod()
			ref.Uid = string(pod.UID)
			ref.Namespace = pod.Namespace
			ref.Name = pod.Name
		}
	}
	return elsewhere
}

func (j *Judge) lastSeen(key kube.PodKey) (pod podstate.Packed) {
	j.files.look(key, func(f *file) bool { pod = f.lastSeen; return true })
	return pod
}

// podChanged notes what the pod's later versions will no longer show.
func (j *Judge) podChanged(before, now *corev1.Pod, gone bool) {
	key := kube.KeyOf(now)
	finished := before != nil && !wire.Finished(before) && wire.Finished(now)
	if !gone && !finished && now.DeletionTimestamp == nil && podstate.LostIDs(before, now) == nil && j.lastSeen(key) == nil {
		j.queue.Add(key)
		return
	}
	filed := j.file(key, func(f *file) {
		if f.lastSeen != nil && !gone { // a static pod has a new mirror
			f.history = verdict.History{}
			f.lastSeen = nil
			f.progress = progress{}
		}
		if gone {
			f.lastSeen = podstate.Pack(now)
		}
		f.history = f.history.After(before, now)
		f.history.Gone = gone
	})
	if !filed { // the API alone may still give a verdict
		j.queue.Add(key)
	}
}
