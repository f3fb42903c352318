//go:build lab && bench

package controlplane

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/podstate"
)

// At 5,000 nodes, that makes 150,000 pods of 10,000 Deployments, 20,000 ReplicaSets, 10,000 Jobs, 50,000 Events and 5,000 volumes.
const (
	// podsPerNode includes the agent's. restartedPerNode of them have a stored verdict on a restart.
	podsPerNode, restartedPerNode = 30, 10
	replicas, jobsPerNode         = 15, 2
	// controllerBytes is the size of a ReplicaSet or a Job, and podBytes that of a pod, in protobuf.
	controllerBytes, podBytes = 13_000, 7000
)

// eventReasons are those of a node's Events.
var eventReasons = []string{
	"Scheduled", "Pulling", "Pulled", "Created", "Started", "BackOff", "AddedInterface", "SuccessfulAttachVolume", "Unhealthy", "Killing",
}

// typicalPod is a service with a proxy beside it.
//
//go:embed testdata/typical-pod.yaml
var typicalPod []byte

// stored is objects by their keys in etcd.
type stored = map[string]runtime.Object

func hash(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func uidOf(name string) types.UID {
	h := hash(name)
	return types.UID(h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:32])
}

func ownedBy(apiVersion, kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, UID: uidOf(name), Controller: new(true)}}
}

// padTo gives an object managed fields, which are about half of a real one, until it has a size.
func padTo(size int, object interface {
	metav1.Object
	Size() int
},
) {
	var fields []string
	for i := range (size - object.Size()) / len(`"f:field-0000":{},`) {
		fields = append(fields, fmt.Sprintf(`"f:field-%04d":{}`, i))
	}
	object.SetManagedFields([]metav1.ManagedFieldsEntry{{
		Manager: "kube-controller-manager", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1", FieldsType: "FieldsV1",
		FieldsV1: metav1.NewFieldsV1("{" + strings.Join(fields, ",") + "}"),
	}})
}

// inTheTenth holds for one pod that has restarted, one that has not, and the agent's.
func inTheTenth(i int) bool { return i%10 == 9 }

// otherPods returns those that are not in the tenth, or nil for each.
func (m *member) otherPods(template *corev1.Pod, exist bool) stored {
	objects := stored{}
	m.exits = m.exits[:1]
	for i := range podsPerNode {
		if inTheTenth(i) {
			continue
		}
		pod := m.pod(template, i)
		key := "pods/" + pod.Namespace + "/" + pod.Name
		objects[key] = nil
		if exist {
			objects[key] = pod
			m.addExit(pod, i)
		}
	}
	return objects
}

// objects returns a node, a tenth of its pods, and its share of everything else.
func (m *member) objects(template *corev1.Pod) stored {
	objects := stored{"minions/" + m.name: m.node(), "persistentvolumes/" + m.name: m.volume()}
	m.lease(objects)
	for i := range podsPerNode {
		pod := m.pod(template, i)
		if inTheTenth(i) {
			objects["pods/"+pod.Namespace+"/"+pod.Name] = pod
			m.addExit(pod, i)
		}
		if m.number%replicas == 0 {
			current := pod.OwnerReferences[0].Name
			objects["replicasets/"+pod.Namespace+"/"+current] = replicaSet(current, pod)
			objects["replicasets/"+pod.Namespace+"/"+current+"-old"] = replicaSet(current+"-old", pod)
		}
		if i < jobsPerNode {
			objects["jobs/"+pod.Namespace+"/report-"+m.name] = job("report-"+m.name, pod)
		}
		if reason := i - restartedPerNode; reason >= 0 && reason < len(eventReasons) {
			objects["events/"+pod.Namespace+"/"+pod.Name] = event(eventReasons[reason], pod)
		}
	}
	return objects
}

func (m *member) node() *corev1.Node {
	object := (&node{name: m.name, address: m.address.String(), bootID: "boot-1"}).object()
	object.UID = uuid.NewUUID()
	for i := range 20 {
		object.Labels[fmt.Sprint("node.example.com/property-", i)] = "general-purpose"
	}
	for i := range 50 {
		names := []string{"registry.example/storefront/shop@sha256:" + hash(fmt.Sprint(i)), fmt.Sprint("registry.example/storefront/shop:", i)}
		object.Status.Images = append(object.Status.Images, corev1.ContainerImage{Names: names, SizeBytes: 1 << 27})
	}
	return object
}

func (m *member) volume() *corev1.PersistentVolume {
	zone := corev1.NodeSelectorRequirement{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{"zone-a"}}
	volume := &corev1.PersistentVolume{ObjectMeta: newMeta("", m.name)}
	volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "disks.example.com", VolumeHandle: hash(m.name)}
	volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{zone}}},
	}}
	return volume
}

// pod is of the ith Deployment on this node and its neighbours.
func (m *member) pod(template *corev1.Pod, i int) *corev1.Pod {
	deployment := fmt.Sprint("shop", m.number/replicas*podsPerNode+i)
	pod := template.DeepCopy()
	pod.ObjectMeta = newMeta(fmt.Sprint("team-", i), fmt.Sprint(deployment, "-7c5ddbdf54-", m.number))
	pod.Labels = map[string]string{"app": deployment, "app.kubernetes.io/name": deployment, "pod-template-hash": "7c5ddbdf54", "team": pod.Namespace}
	pod.Annotations = map[string]string{"prometheus.io/scrape": "true", "prometheus.io/port": "9090"}
	pod.OwnerReferences = ownedBy("apps/v1", "ReplicaSet", deployment+"-7c5ddbdf54")
	if i == podsPerNode-1 {
		pod.Namespace = lab.Namespace
		pod.Name = "agent-" + m.name
		pod.Spec.ServiceAccountName = "epitaph-agent"
	}
	pod.UID = uidOf(pod.Name)
	pod.Spec.NodeName = m.name
	pod.Spec.Containers[0].Image = "registry.example/storefront/" + deployment + ":1.24.3"
	pod.Status.StartTime = &pod.CreationTimestamp
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, ImageID: c.Image + "@sha256:" + hash(c.Image), Ready: true,
			ContainerID: "containerd://" + hash(pod.Name+c.Name),
			State:       corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: pod.CreationTimestamp}},
		})
	}
	if i < restartedPerNode {
		addRestart(pod, m.restartVerdict)
	}
	padTo(podBytes, pod)
	return pod
}

func (m *member) addExit(pod *corev1.Pod, i int) {
	if i < restartedPerNode {
		exit := segfault(pod)
		exit.GetContainerExit().ContainerId = hash(pod.Name + "before")
		m.exits = append(m.exits, exit)
	}
}

func addRestart(pod *corev1.Pod, verdict *podstate.StoredVerdict) {
	id := hash(pod.Name + "before")
	pod.Status.ContainerStatuses[0].RestartCount = 1
	pod.Status.ContainerStatuses[0].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
		ExitCode: 139, Reason: "Error", ContainerID: "containerd://" + id,
	}
	if verdict == nil {
		return
	}
	stored := *verdict
	stored.Subject = podstate.ShortID(id)
	pod.Status.Conditions = append(pod.Status.Conditions, stored.Condition())
	maps.Copy(pod.Annotations, stored.Annotations(pod, false))
}

// judgeOneRestart has an aggregator judge a pod like the fleet's, so that theirs can look as it would have left them.
func judgeOneRestart(t *testing.T) *podstate.StoredVerdict {
	stop := startAggregator(t)
	defer stop(syscall.SIGTERM)
	n := newNode(t)
	a := n.connect(t)
	m := &member{name: n.name}
	pod := m.pod(typical(t), 0)
	pod.Namespace = metav1.NamespaceDefault
	m.addExit(pod, 0)
	lab.Check(t, putAll(stored{"pods/default/" + pod.Name: pod}))
	n.awaitCached(t, a)
	a.report(t, 1, m.exits[0])
	var verdict podstate.StoredVerdict
	lab.AwaitPod(t, pod.Name, func(judged *corev1.Pod) bool {
		verdict, _ = podstate.RestartVerdict(judged)
		return verdict.Basis.Has(podstate.BasisExit(0))
	})
	lab.Check(t, putAll(stored{"pods/default/" + pod.Name: nil}))
	return &verdict
}

func templateOf(pod *corev1.Pod) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: *pod.Spec.DeepCopy()}
}

func replicaSet(name string, pod *corev1.Pod) *appsv1.ReplicaSet {
	set := &appsv1.ReplicaSet{ObjectMeta: newMeta(pod.Namespace, name), Spec: appsv1.ReplicaSetSpec{Template: templateOf(pod)}}
	set.UID = uidOf(name)
	set.OwnerReferences = ownedBy("apps/v1", "Deployment", pod.Labels["app"])
	padTo(controllerBytes, set)
	return set
}

func job(name string, pod *corev1.Pod) *batchv1.Job {
	done := batchv1.JobCondition{Type: batchv1.JobComplete, Status: corev1.ConditionTrue, Message: "Reached expected number of succeeded pods"}
	job := &batchv1.Job{
		ObjectMeta: newMeta(pod.Namespace, name),
		Spec:       batchv1.JobSpec{Template: templateOf(pod)},
		Status:     batchv1.JobStatus{Succeeded: 1, StartTime: &pod.CreationTimestamp, Conditions: slices.Repeat([]batchv1.JobCondition{done}, 2)},
	}
	job.OwnerReferences = ownedBy("batch/v1", "CronJob", "report")
	padTo(controllerBytes, job)
	return job
}

func event(reason string, pod *corev1.Pod) *corev1.Event {
	return &corev1.Event{
		ObjectMeta:     newMeta(pod.Namespace, pod.Name),
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, FieldPath: "spec.containers{main}"},
		Reason:         reason, Type: corev1.EventTypeNormal, Count: 1,
		Message:        `Liveness probe failed: Get "http://10.78.1.17:8080/healthz": context deadline exceeded`,
		Source:         corev1.EventSource{Component: "kubelet", Host: pod.Spec.NodeName},
		FirstTimestamp: pod.CreationTimestamp, LastTimestamp: pod.CreationTimestamp,
	}
}
