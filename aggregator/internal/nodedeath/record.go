// Package nodedeath holds the life of a NodeEpitaph.
//
// Panics opens a record for a last gasp, and has package fencing act on it. Monitor records the deaths without a last
// gasp, which are reboots and Nodes that something else removed, and takes back what a node's return disproves.
// Trimmer deletes old records.
package nodedeath

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/kernellog"
	"epitaph.dev/epitaph/internal/kmsgrecord"
	"epitaph.dev/epitaph/internal/text"
)

const maxRecordedPods = 1000

// recordName is the same for all that is learnt of one boot, so a boot has one record.
func recordName(node, bootID string) string {
	sum := sha256.Sum256([]byte(node + "/" + bootID))
	return fmt.Sprintf("%s-%x", strings.TrimRight(node[:min(len(node), 240)], ".-"), sum[:5])
}

// openRecord returns a copy of the stored record, or a new one, to be filled in. A record that was withdrawn starts afresh.
func openRecord(stored *api.NodeEpitaph, node *corev1.Node, bootID string, at time.Time) *api.NodeEpitaph {
	e := &api.NodeEpitaph{ObjectMeta: metav1.ObjectMeta{Name: recordName(node.Name, bootID)}}
	if stored != nil {
		e = stored.DeepCopy()
	}
	if stored == nil || stored.Record.Withdrawn() {
		e.Record = api.NodeRecord{
			NodeName: node.Name, NodeUID: node.UID, BootID: bootID, Time: metav1.NewTime(at), Proof: api.ProofNone,
			NodeLabels: node.Labels, NodeTaints: node.Spec.Taints, SystemUUID: text.Clean(node.Status.NodeInfo.SystemUUID, 128),
		}
	}
	if bootOf(node) == bootID {
		e.Record.KernelRelease = text.Clean(node.Status.NodeInfo.KernelVersion, 128)
	}
	return e
}

func bootOf(node *corev1.Node) string { return node.Status.NodeInfo.BootID }

// setLog keeps a kernel's log, and what it says.
func setLog(r *api.NodeRecord, log string) {
	report := kernellog.Of(log)
	if r.Inferred { // a panic line makes the report that of the last oops, and not of one that the kernel survived
		report = kernellog.Of(log + "\n" + kmsgrecord.PanicPrefix + "Fatal exception")
	} else if !report.Panic { // the log has lost the line
		report = kernellog.Of(log + "\n" + kmsgrecord.PanicPrefix + r.Message)
	}
	r.KernelLog = log
	r.KernelRelease = cmp.Or(r.KernelRelease, report.Release)
	r.Cause = string(report.Cause)
	r.Function = report.Function
	r.Module = report.Module
	r.Task = report.Task
	r.Signature = report.Signature
}

// lossTest reports whether a pod died with its node, and the IDs of its containers that did.
type lossTest func(*corev1.Pod) (ids []string, lost bool)

// setPods lists the pods that died.
func setPods(r *api.NodeRecord, cache *kube.Cache, pods []*corev1.Pod, test lossTest) {
	r.Pods = nil
	r.PodCount = 0
	if len(pods) > maxRecordedPods { // anyone can bind pods to a node that never start, and those must not push out the others
		started := func(pod *corev1.Pod) int { return min(len(pod.Status.ContainerStatuses), 1) }
		pods = slices.SortedStableFunc(slices.Values(pods), func(a, b *corev1.Pod) int { return started(b) - started(a) })
	}
	for _, pod := range pods {
		ids, lost := test(pod)
		if !lost {
			continue
		}
		r.PodCount++
		if r.PodCount > maxRecordedPods {
			continue
		}
		entry := api.LostPod{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Containers: ids}
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			entry.Controller = text.Clean(owner.Kind+"/"+owner.Name, 320)
			entry.Owner = cache.Owner(pod)
		}
		r.Pods = append(r.Pods, entry)
	}
}

// entryOf returns a pod's entry in a record. A pod that was bound later has none.
func entryOf(r *api.NodeRecord, pod *corev1.Pod) (api.LostPod, bool) {
	for _, entry := range r.Pods {
		if entry.UID == pod.UID {
			return entry, true
		}
	}
	return api.LostPod{}, false
}
