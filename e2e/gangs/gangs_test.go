//go:build lab

// Package gangs runs a real collective across two guests, and takes one of its ranks away.
package gangs

import (
	_ "embed"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

//go:embed job.yaml
var manifest string

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

// servePlans tells each Job's rank 0 where rank 1 is. A Job's first attempt goes on for ever, and the next is short.
func servePlans(t *testing.T) {
	var named, attempted sync.Map
	plan := func(w http.ResponseWriter, r *http.Request) {
		job := strings.TrimPrefix(r.URL.Path, "/")
		selector := batchv1.JobNameLabel + "=" + job + "," + batchv1.JobCompletionIndexAnnotation + "=1"
		pods, err := lab.Client.CoreV1().Pods("default").List(r.Context(), metav1.ListOptions{LabelSelector: selector, FieldSelector: "status.phase=Running"})
		for i := 0; err == nil && i < len(pods.Items); i++ {
			if _, taken := named.LoadOrStore(pods.Items[i].UID, true); taken {
				continue
			}
			steps := 1_000_000
			if _, again := attempted.LoadOrStore(job, true); again {
				steps = 3
			}
			fmt.Fprintln(w, pods.Items[i].Status.PodIP, steps)
			return
		}
		http.NotFound(w, r)
	}
	server := &http.Server{Addr: "10.77.0.1:8099", Handler: http.HandlerFunc(plan), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.ListenAndServe() }() // without it no gang starts
	t.Cleanup(func() { _ = server.Close() })
}

// start returns once the ranks are at work. The victim is the one on node2.
func start(t *testing.T, job string) (victim, follower *corev1.Pod) {
	lab.Apply(t, strings.ReplaceAll(manifest, "NAME", job))
	on := func(node string) *corev1.Pod {
		return lab.AwaitJobPod(t, job, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node && pod.Status.Phase == corev1.PodRunning })
	}
	victim, follower = on("node2"), on("node1")
	lab.Run(t, "kubectl", "exec", victim.Name, "--", "sh", "-c", "until [ -e /tmp/working ]; do sleep 1; done")
	return victim, follower
}

func TestGang(t *testing.T) {
	servePlans(t)
	for _, c := range []struct {
		job     string
		blow    func(*testing.T, *corev1.Pod)
		code    api.ReasonCode
		outcome string
		status  int
	}{
		{"oom", func(_ *testing.T, pod *corev1.Pod) {
			_, _ = lab.Try(nil, "kubectl", "exec", pod.Name, "--", "touch", "/tmp/grow") // the kill may take it along
		}, api.ContainerOOM, "failed", 2},
		{"evicted", func(t *testing.T, pod *corev1.Pod) {
			eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
			lab.Check(t, lab.Client.PolicyV1().Evictions(pod.Namespace).Evict(t.Context(), eviction))
		}, api.EvictedByAPI, "succeeded .*, after 1 retry", 4},
		{"panic", func(t *testing.T, pod *corev1.Pod) { lab.Panic(t, pod.Spec.NodeName) }, api.NodeKernelPanic, "succeeded .*, after 1 retry", 4},
	} {
		t.Run(c.job, func(t *testing.T) {
			victim, follower := start(t, c.job)
			c.blow(t, victim)
			lab.AwaitRecord(t, victim, c.code, c.code.Info().Fault, "")
			patterns := []string{"Job " + c.job + " " + c.outcome, victim.Name + `\) failed first`, `Rank \d only followed`}
			record := lab.AwaitRecord(t, follower, api.ApplicationError, c.code.Info().Fault, "It only followed")
			if culprit := record.Record.Culprit; culprit == nil || culprit.PodUID != victim.UID {
				t.Errorf("the culprit is %+v", culprit)
			}
			lab.Plugin(t, "why job/"+c.job+" --wait=8m --exit-code", c.status, patterns...)
			lab.Tool(t, "why", `{"subject": "job/`+c.job+`"}`, `"incident":\{"first":\{"index":"\d","pod":"`+victim.Name, `"reasonCode":"`+string(c.code))
		})
	}
}
