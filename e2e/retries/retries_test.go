//go:build lab

// Package retries runs the component adapt-retries.
package retries

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	needs50MiB = "sleep 2; exec dd if=/dev/zero of=/dev/null bs=50M count=1"
	// leaks takes about two minutes to reach 24 MiB.
	leaks = `exec awk 'BEGIN { for (i = 0; ; i++) { kept[i] = sprintf("%180000s", ""); system("sleep 1") } }'`
)

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

// newJob has the label, 24 MiB and the policy of the example that fails at once.
func newJob(t *testing.T, name, script string) *batchv1.Job {
	example, err := os.ReadFile(lab.Repo + "/deploy/examples/job-fail-at-once.yaml")
	lab.Check(t, err)
	job := &batchv1.Job{}
	lab.Check(t, yaml.UnmarshalStrict(example, job))
	job.Namespace, job.Name = metav1.NamespaceDefault, name
	job.Spec.Template.Labels = map[string]string{api.AdaptRetriesLabel: "true"}
	job.Spec.Template.Spec = lab.NewPod("", "", script).Spec
	job.Spec.Template.Spec.TerminationGracePeriodSeconds = new(int64(1))
	job.Spec.Template.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"memory": resource.MustParse("24Mi")}
	return job
}

func create(t *testing.T, job *batchv1.Job) *batchv1.Job {
	created, err := lab.Client.BatchV1().Jobs(job.Namespace).Create(t.Context(), job, metav1.CreateOptions{})
	lab.Check(t, err)
	return created
}

// awaitPods returns a Job's first few, oldest first.
func awaitPods(t *testing.T, job *batchv1.Job, count int) (pods []corev1.Pod) {
	t.Helper()
	lab.Eventually(t, func() error {
		list, err := lab.Client.CoreV1().Pods(job.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "job-name=" + job.Name})
		lab.Check(t, err)
		pods = list.Items
		return lab.Unless(len(pods) >= count, "the Job %s has %d pods", job.Name, len(pods))
	})
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return pods[:count]
}

func demandLimits(t *testing.T, job *batchv1.Job, want ...string) []corev1.Pod {
	t.Helper()
	pods := awaitPods(t, job, len(want))
	for i, pod := range pods {
		own := pod.Spec.Containers[0].Resources
		if own.Limits.Memory().String() != want[i] || !own.Requests.Memory().Equal(*own.Limits.Memory()) {
			t.Fatalf("try %d has %v and %v, want %s", i+1, own, pod.Annotations, want[i])
		}
	}
	return pods
}

func awaitEnd(t *testing.T, job *batchv1.Job, condition string) {
	t.Helper()
	lab.Run(t, "kubectl", "-n", job.Namespace, "wait", "--for=condition="+condition, "--timeout=4m", "job/"+job.Name)
}

// tryPod creates a pod in a dry run, and returns kubectl's warnings.
func tryPod(t *testing.T, labels string) string {
	return lab.Run(t, "sh", "-c", "kubectl run try --image=x --dry-run=server --labels="+labels+" 2>&1")
}

func TestRetries(t *testing.T) {
	ip := lab.Run(t, "kubectl", "-n", lab.Namespace, "get", "service", wire.AdaptRetries, "-o", "jsonpath={.spec.clusterIP}")
	lab.Run(t, "ip", "address", "replace", ip+"/32", "dev", "lo") // the lab has no kube-proxy
	lab.Eventually(t, func() error {
		output := tryPod(t, "epitaph.dev/adapt-retry=true")
		return lab.Unless(strings.Contains(output, "epitaph.dev/adapt-retry is none of") && strings.Contains(output, "created"), "got %s", output)
	})
	t.Run("Jobs", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"more memory": testMemory, "more storage": testStorage, "a leak": testLeak, "no label": testNoLabel,
			"a quota": testQuota, "a LimitRange": testRange, "failing at once": testFailingAtOnce,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	t.Run("another node", testNodes)
	t.Run("the webhook is down", testDown)
}

func testMemory(t *testing.T) {
	job := newJob(t, "grows", needs50MiB)
	manifest, err := yaml.Marshal(job)
	lab.Check(t, err)
	create(t, job)
	pods := demandLimits(t, job, "24Mi", "48Mi", "96Mi")
	awaitEnd(t, job, "Complete")
	if note := pods[2].Annotations[api.AdaptedAnnotation]; !strings.Contains(note, "from 24Mi to 96Mi") || pods[2].Status.QOSClass != pods[0].Status.QOSClass {
		t.Errorf("got %q and %s", note, pods[2].Status.QOSClass)
	}
	lab.AwaitEvent(t, job.Name, "RetryAdapted")

	told := lab.Plugin(t, "why job/grows", 0, "OOM-killed at 24Mi and 48Mi; succeeded at 96Mi")
	dir := t.TempDir()
	lab.Check(t, os.WriteFile(filepath.Join(dir, "job.yaml"), manifest, 0o600))
	patched := &batchv1.Job{}
	lab.Check(t, yaml.Unmarshal([]byte(lab.Run(t, "sh", "-c", "cd "+dir+" && "+regexp.MustCompile(`kubectl patch .*`).FindString(told))), patched))
	if main := patched.Spec.Template.Spec.Containers[0]; main.Resources.Limits.Memory().String() != "96Mi" || main.Image != lab.Image {
		t.Errorf("the patch gives %+v", main)
	}
}

func testStorage(t *testing.T) {
	job := newJob(t, "stores", "fallocate -l 20M /work/f; sleep 3600")
	spec := &job.Spec.Template.Spec
	spec.Volumes = []corev1.Volume{{Name: "work", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: api.Size(16 << 20)}}}}
	spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "work", MountPath: "/work"}}
	if size := awaitPods(t, create(t, job), 2)[1].Spec.Volumes[0].EmptyDir.SizeLimit; size.String() != "32Mi" {
		t.Errorf("got %s", size)
	}
	lab.Plugin(t, "why job/stores", 0, `Evicted at 16Mi. To try 32Mi as the sizeLimit of emptyDir "work"`)
}

func testLeak(t *testing.T) {
	job := newJob(t, "leaks", leaks)
	job.Spec.PodFailurePolicy = nil
	job = create(t, job)
	lab.AwaitRecord(t, &awaitPods(t, job, 1)[0], api.ContainerOOM, api.FaultWorkload, "")
	pods := demandLimits(t, job, "24Mi", "24Mi")
	lab.AwaitRecord(t, &pods[0], api.ContainerOOM, api.FaultWorkload, "as in a leak")
}

func testNoLabel(t *testing.T) {
	job := newJob(t, "unlabelled", needs50MiB)
	job.Spec.Template.Labels, job.Spec.PodFailurePolicy = nil, nil
	job.Spec.BackoffLimit = new(int32(1))
	demandLimits(t, create(t, job), "24Mi", "24Mi")
	lab.Plugin(t, "why job/unlabelled", 0, "To try 48Mi", "kubectl patch")
}

// bounded runs a Job in a namespace of its own, beside one object.
func bounded(t *testing.T, namespace, kind, spec string) *batchv1.Job {
	lab.Run(t, "kubectl", "create", "namespace", namespace)
	lab.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {namespace: %s, name: bound}, spec: %s}", kind, namespace, spec))
	job := newJob(t, "bounded", needs50MiB)
	job.Namespace = namespace
	job.Spec.BackoffLimit = new(int32(1))
	return create(t, job)
}

func testQuota(t *testing.T) {
	job := bounded(t, "quota", "ResourceQuota", "{hard: {limits.memory: 24Mi}}")
	demandLimits(t, job, "24Mi", "24Mi")
	lab.Eventually(t, func() error {
		events := lab.Run(t, "kubectl", "-n", job.Namespace, "get", "events", "--field-selector=reason=RetryNotAdapted")
		return lab.Unless(strings.Contains(events, "ResourceQuota bound allows no more"), "got %s", events)
	})
}

func testRange(t *testing.T) {
	demandLimits(t, bounded(t, "range", "LimitRange", "{limits: [{type: Container, max: {memory: 40Mi}}]}"), "24Mi", "40Mi")
}

func testFailingAtOnce(t *testing.T) {
	job := newJob(t, "hopeless", needs50MiB)
	job.Spec.Template.Labels = nil
	awaitEnd(t, create(t, job), "Failed")
	lab.Plugin(t, "why job/hopeless", 0, "failed.*PodFailurePolicy", "1 pod with")
}

// testNodes takes a real record, and gives it to a Job that has yet to start, as that of a neighbor's victim.
func testNodes(t *testing.T) {
	job := newJob(t, "moves", "true")
	job.Spec.Suspend = new(true)
	job.Spec.Completions, job.Spec.Parallelism = new(int32(4)), new(int32(4))
	job = create(t, job)
	record := lab.PodRecords(t, "record.owner.name=hopeless")[0]
	record.ObjectMeta = metav1.ObjectMeta{Name: "moves-earlier"}
	r := &record.Record
	r.Owner.Name, r.Owner.UID = job.Name, job.UID
	r.NodeName, r.ReasonCode, r.Fault, r.Retryable, r.Exceeded = "node1", api.NodeOOM, api.FaultNeighbor, api.RetryableTrue, nil
	record.APIVersion, record.Kind = api.GroupVersion.String(), "PodEpitaph"
	manifest, err := json.Marshal(record)
	lab.Check(t, err)
	lab.Apply(t, string(manifest))

	retry := lab.NewPod("moves-again", "", "true")
	retry.Labels = job.Spec.Template.Labels
	retry.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))}
	lab.Eventually(t, func() error {
		tried, err := lab.Client.CoreV1().Pods(job.Namespace).Create(t.Context(), retry, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return cmp.Or(err, lab.Unless(tried.Spec.Affinity != nil, "it has no affinity"))
	})
	lab.Run(t, "kubectl", "patch", "job", job.Name, "-p", `{"spec": {"suspend": false}}`)
	awaitEnd(t, job, "Complete")
	for _, pod := range awaitPods(t, job, 4) {
		if pod.Spec.NodeName != "node2" {
			t.Errorf("%s ran on %s", pod.Name, pod.Spec.NodeName)
		}
	}

	t.Log("with no other node, it goes back")
	lab.Run(t, "kubectl", "cordon", "node2")
	lab.Create(t, retry)
	lab.AwaitPod(t, retry.Name, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "node1" && pod.Spec.Affinity != nil })
}

func testDown(t *testing.T) {
	for _, way := range [][2]string{{"freeze", "thaw"}, {"poweroff", "boot"}} {
		lab.Run(t, lab.Repo+"/scripts/lab", way[0], "aggregator")
		output := tryPod(t, api.AdaptRetriesLabel+"=true")
		lab.Run(t, lab.Repo+"/scripts/lab", way[1], "aggregator")
		if strings.TrimSpace(output) != "pod/try created (server dry run)" {
			t.Errorf("after %s: got %s", way[0], output)
		}
	}
}
