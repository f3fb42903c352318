package kube

import (
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
)

// These keep only what is read.

// maxConditions bounds those of one Node.
const maxConditions = 8

func (c *Cache) trimNode(node *corev1.Node) *corev1.Node {
	info := node.Status.NodeInfo
	trimmed := &corev1.Node{
		ObjectMeta: podstate.TrimMeta(node.ObjectMeta),
		Spec:       corev1.NodeSpec{Taints: node.Spec.Taints, Unschedulable: node.Spec.Unschedulable},
		Status: corev1.NodeStatus{
			Addresses: node.Status.Addresses, Images: []corev1.ContainerImage{{SizeBytes: imageBytes(node)}},
			Conditions:  []corev1.NodeCondition{Condition(node, corev1.NodeReady), diskPressure(node)},
			Allocatable: node.Status.Allocatable,
			NodeInfo: corev1.NodeSystemInfo{
				BootID: info.BootID, SystemUUID: info.SystemUUID, KernelVersion: info.KernelVersion, OSImage: info.OSImage,
			},
		},
	}
	for _, condition := range node.Status.Conditions {
		if len(trimmed.Status.Conditions) < maxConditions && c.options.KeepCondition(node, condition) {
			trimmed.Status.Conditions = append(trimmed.Status.Conditions, corev1.NodeCondition{
				Type: corev1.NodeConditionType(text.Clean(string(condition.Type), 64)), Status: condition.Status,
				Reason: text.Clean(condition.Reason, 64), LastTransitionTime: condition.LastTransitionTime,
			})
		}
	}
	trimmed.Labels = node.Labels
	trimmed.CreationTimestamp = node.CreationTimestamp
	for _, key := range []string{api.NodeReasonAnnotation, api.TitusNodeReasonAnnotation} {
		if value, ok := node.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, key, value)
		}
	}
	return trimmed
}

func trimLease(lease *coordinationv1.Lease) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: lease.Namespace, Name: lease.Name, ResourceVersion: lease.ResourceVersion,
	}, Spec: lease.Spec}
}

func trimRecord(e *api.NodeEpitaph) *api.NodeEpitaph {
	trimmed := &api.NodeEpitaph{ObjectMeta: podstate.TrimMeta(e.ObjectMeta), Record: e.Record}
	trimmed.Record.KernelLog = ""
	trimmed.Record.NodeLabels = nil
	return trimmed
}

func (c *Cache) trimJob(job *batchv1.Job) *batchv1.Job {
	trimmed := &batchv1.Job{
		ObjectMeta: podstate.TrimMeta(job.ObjectMeta),
		Spec: batchv1.JobSpec{
			ActiveDeadlineSeconds: job.Spec.ActiveDeadlineSeconds, Suspend: job.Spec.Suspend,
			Parallelism: job.Spec.Parallelism, PodFailurePolicy: job.Spec.PodFailurePolicy,
		},
		Status: batchv1.JobStatus{
			StartTime: job.Status.StartTime, Conditions: job.Status.Conditions, Succeeded: job.Status.Succeeded, Failed: job.Status.Failed,
		},
	}
	trimmed.CreationTimestamp = job.CreationTimestamp
	trimmed.Spec.Template.Labels = podstate.Labels(&corev1.Pod{ObjectMeta: job.Spec.Template.ObjectMeta}, c.options.PodLabels)
	for _, key := range c.options.JobLabels {
		if value, ok := job.Labels[key]; ok {
			metav1.SetMetaDataLabel(&trimmed.ObjectMeta, key, value)
		}
	}
	return trimmed
}

func trimCronJob(cron *batchv1.CronJob) *batchv1.CronJob {
	return &batchv1.CronJob{
		ObjectMeta: podstate.TrimMeta(cron.ObjectMeta),
		Spec:       batchv1.CronJobSpec{ConcurrencyPolicy: cron.Spec.ConcurrencyPolicy},
		Status:     batchv1.CronJobStatus{LastScheduleTime: cron.Status.LastScheduleTime},
	}
}

func onlyMeta[Owner metav1.ObjectMetaAccessor](owner Owner) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{ObjectMeta: podstate.TrimMeta(*owner.GetObjectMeta().(*metav1.ObjectMeta))}
}

func trimVolume(volume *corev1.PersistentVolume) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{ObjectMeta: podstate.TrimMeta(volume.ObjectMeta), Spec: corev1.PersistentVolumeSpec{
		NodeAffinity: volume.Spec.NodeAffinity, PersistentVolumeSource: corev1.PersistentVolumeSource{Local: volume.Spec.Local},
	}}
}
