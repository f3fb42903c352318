package simulation

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func (w *world) controller(resource string, owner fakeapi.Object) metav1.OwnerReference {
	w.api.Put(resource, owner)
	return *metav1.NewControllerRef(owner, owner.GetObjectKind().GroupVersionKind())
}

func below(name string, owners ...metav1.OwnerReference) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "default", Name: name, OwnerReferences: owners}
}

func (w *world) addMember(m *machine, owner metav1.OwnerReference) *corev1.Pod {
	n := w.api.Version()
	pod := w.addPod(fmt.Sprint("rank-", n), m, corev1.RestartPolicyNever, owner)
	fakeapi.Edit(w.api, "pods", pod, func(pod *corev1.Pod) {
		pod.Status.PodIPs = []corev1.PodIP{{IP: fmt.Sprintf("10.78.%d.%d", n/256%256, n%256)}}
	})
	return w.pod(pod.Name)
}

// addGang spreads a Job's pods over the machines, and lets them run for a while. It takes the lock.
func (w *world) addGang(size int) (ranks []*corev1.Pod) {
	w.do(func() {
		job := w.addJobPod(w.machines[0]).OwnerReferences[0]
		for i := range size {
			ranks = append(ranks, w.addMember(w.machines[i%len(w.machines)], job))
		}
	})
	time.Sleep(30 * time.Second)
	return ranks
}

// end has a pod's container end now. Its agent reports that after a delay.
func (w *world) end(pod *corev1.Pod, delay time.Duration, format string, args ...any) {
	m := w.machine(pod.Spec.NodeName)
	c := m.containers[pod.UID]
	exit := parse(w, &epitaphv1.ContainerExit{}, format, args...)
	exit.ContainerId = c.id
	exit.Lifetime = durationpb.New(time.Since(c.started.Time))
	c.exit = c.terminated(exit.GetExitCode(), "Error")
	event := &epitaphv1.Event{Time: timestamppb.Now(), Pod: &epitaphv1.PodRef{Uid: string(pod.UID)}, Kind: &epitaphv1.Event_ContainerExit{ContainerExit: exit}}
	w.after(delay, func() { m.spool.Append(event) })
}

const killedFromHost = `exit_code: 137 fatal_signal {number: 9 origin: ORIGIN_OUTSIDE sender {name: "bash"}}`

func losing(peer *corev1.Pod, before time.Duration, more string) string {
	return fmt.Sprintf(`exit_code: 1 lost_peers {address: %q milliseconds_before: %d outgoing: true %s}`, peer.Status.PodIPs[0].IP, before.Milliseconds(), more)
}

func (w *world) isCleared(pod *corev1.Pod) bool {
	return podstate.Condition(w.pod(pod.Name), api.RetryableCondition).Status == corev1.ConditionTrue
}

// One rank is killed, and the rest fail in turn: most for a lost peer, and some for reasons of their own. The evidence comes in any order.
func TestNoIndependentFailureIsCleared(t *testing.T) {
	for seed := range uint64(40) {
		simulate(t, seed, func(w *world) {
			w.start(3, 1)
			ranks := w.addGang(10)
			first, early := ranks[0], ranks[1]
			w.do(func() { w.end(early, w.between(0, 8*time.Second), "%s", losing(first, 0, "")) }) // after an ordinary close
			time.Sleep(2 * time.Second)
			w.do(func() { w.end(first, w.between(0, 8*time.Second), killedFromHost) })
			tied, independent := []*corev1.Pod{first}, []*corev1.Pod{early}
			for _, pod := range ranks[2:] {
				time.Sleep(w.between(time.Millisecond, 500*time.Millisecond))
				w.do(func() {
					delay := w.between(0, 8*time.Second)
					if w.oneIn(2) {
						w.end(pod, delay, "%s", losing(pick(w, tied...), 0, ""))
						tied = append(tied, pod)
						return
					}
					w.end(pod, delay, "%s", pick(w,
						"exit_code: 1",
						losing(first, 20*time.Second, ""),
						losing(first, 0, "silent: true"),
						losing(pick(w, independent...), 0, ""),
						strings.Replace(losing(first, 0, ""), "exit_code: 1", "exit_code: 139 fatal_signal {number: 11 origin: ORIGIN_KERNEL}", 1),
					))
					independent = append(independent, pod)
				})
			}
			for _, pod := range tied[1:] {
				w.awaitVerdict(pod, api.ApplicationError, api.FaultOperator, first.Name)
			}
			time.Sleep(time.Minute)
			w.do(func() {
				for _, pod := range ranks {
					w.demand(unless(w.isCleared(pod) == slices.Contains(tied, pod), "%s has the record %+v", pod.Name, w.podRecords(pod.UID)[0].Record))
				}
			})
		})
	}
}

func TestGangs(t *testing.T) {
	story(t, "an incident spends one free retry, and followers are counted once those are spent", func(w *world, _ *machine) {
		var job metav1.OwnerReference
		w.do(func() { job = w.addJobPod(w.machines[0]).OwnerReferences[0] })
		for incident := range w.options.FreeRetries + 1 {
			var ranks []*corev1.Pod
			w.do(func() {
				for _, m := range w.machines {
					ranks = append(ranks, w.addMember(m, job))
				}
			})
			time.Sleep(10 * time.Second)
			w.do(func() {
				w.end(ranks[0], 0, killedFromHost)
				w.end(ranks[1], 0, "%s", losing(ranks[0], 0, ""))
				w.end(ranks[2], 0, "%s", losing(ranks[1], 0, ""))
			})
			w.awaitVerdict(ranks[2], api.ApplicationError, api.FaultOperator, "a follower of pod "+ranks[0].Name)
			w.await(func() error {
				return unless(w.isCleared(ranks[2]) == (incident < w.options.FreeRetries), "incident %d has the wrong condition", incident)
			})
		}
	})
	story(t, "a peer times out long after a panic", func(w *world, m *machine) {
		ranks := w.addGang(2)
		w.do(func() { m.panic(w.replicas...) })
		time.Sleep(30 * time.Minute)
		w.do(func() { w.end(ranks[0], 0, "%s", losing(ranks[1], 30*time.Minute+time.Second, "silent: true")) })
		w.awaitVerdict(ranks[0], api.ApplicationError, api.FaultNode, "last heard from pod "+ranks[1].Name)
	})
	story(t, "a leader and its workers are one group, and a database is none of it", func(w *world, m *machine) {
		var leader, worker, database, client *corev1.Pod
		w.do(func() {
			set := metav1.OwnerReference{APIVersion: "leaderworkerset.x-k8s.io/v1", Kind: "LeaderWorkerSet", Name: "llm", UID: "llm", Controller: new(true)}
			leader = w.addMember(m, w.controller("statefulsets", &appsv1.StatefulSet{ObjectMeta: below("llm", set)}))
			ofLeader := metav1.NewControllerRef(leader, corev1.SchemeGroupVersion.WithKind("Pod"))
			workers := w.controller("statefulsets", &appsv1.StatefulSet{ObjectMeta: below("llm-0", *ofLeader)})
			worker, client = w.addMember(m, workers), w.addMember(m, workers)
			database = w.addMember(m, w.controller("statefulsets", &appsv1.StatefulSet{ObjectMeta: below("postgres")}))
		})
		time.Sleep(10 * time.Second)
		w.do(func() {
			w.end(worker, 0, killedFromHost)
			w.end(database, 0, killedFromHost)
			w.end(leader, 0, "%s", losing(worker, 0, ""))
			w.end(client, 0, "%s", losing(database, 0, ""))
		})
		w.awaitVerdict(leader, api.ApplicationError, api.FaultOperator, "It only followed")
		w.awaitVerdict(client, api.ApplicationError, api.FaultWorkload, "It lost its connection to pod "+database.Name)
	})
}

func TestJobs(t *testing.T) {
	for name, earlier := range map[string]func(*world, *batchv1.Job){
		"one that can make no pod leaves a record": nil,
		"none if a pod of it has succeeded":        func(_ *world, job *batchv1.Job) { job.Status.Succeeded = 1 },
		"none if it has made a pod": func(w *world, job *batchv1.Job) {
			w.api.Put("events", &corev1.Event{ObjectMeta: below("train.0"), InvolvedObject: corev1.ObjectReference{UID: job.UID}, Reason: "SuccessfulCreate"})
		},
		"none if a pod of it died before its Events expired": func(w *world, job *batchv1.Job) {
			w.api.Put("podepitaphs", &api.PodEpitaph{ObjectMeta: below("train-x"), Record: api.PodRecord{PodUID: "x", Owner: &api.Owner{UID: job.UID}}})
		},
	} {
		story(t, name, func(w *world, _ *machine) {
			job := &batchv1.Job{ObjectMeta: below("train"), Spec: batchv1.JobSpec{ActiveDeadlineSeconds: new(int64(20))}}
			w.do(func() {
				job.Status.StartTime = new(metav1.Now())
				w.api.Put("jobs", job)
				w.api.Put("events", &corev1.Event{
					ObjectMeta: below("train.1"), InvolvedObject: corev1.ObjectReference{Kind: "Job", UID: job.UID}, Reason: "FailedCreate",
					Message: `Error creating: pods "train-" is forbidden: error looking up service account default/trainer: serviceaccount "trainer" not found`,
				})
			})
			time.Sleep(20 * time.Second)
			w.do(func() {
				fakeapi.Edit(w.api, "jobs", job, func(job *batchv1.Job) {
					job.Status.Conditions = []batchv1.JobCondition{
						{Type: batchv1.JobFailed, Status: corev1.ConditionTrue, Reason: batchv1.JobReasonDeadlineExceeded, LastTransitionTime: metav1.Now()},
					}
					if earlier != nil {
						earlier(w, job)
					}
				})
				w.api.Remove("jobs", job)
			})
			if earlier == nil {
				w.awaitVerdict(&corev1.Pod{ObjectMeta: job.ObjectMeta}, api.DeadlineExceeded, api.FaultWorkload, `serviceaccount "trainer" not found`)
				return
			}
			time.Sleep(5 * time.Minute)
			w.do(func() { w.demand(unless(len(w.podRecords(job.UID)) == 0, "it has a record")) })
		})
	}
	story(t, "a run that the next replaces is its CronJob's", func(w *world, m *machine) {
		cron := &batchv1.CronJob{ObjectMeta: below("export"), Spec: batchv1.CronJobSpec{ConcurrencyPolicy: batchv1.ReplaceConcurrent}}
		run := &batchv1.Job{}
		var pod *corev1.Pod
		w.do(func() {
			run.ObjectMeta = below("export-1", w.controller("cronjobs", cron))
			pod = w.addMember(m, w.controller("jobs", run))
		})
		time.Sleep(time.Minute)
		w.do(func() {
			w.api.Remove("jobs", run)
			fakeapi.Edit(w.api, "pods", w.pod(pod.Name), func(pod *corev1.Pod) {
				pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(30 * time.Second)))
				pod.DeletionGracePeriodSeconds = new(int64(30))
			})
			fakeapi.Edit(w.api, "cronjobs", cron, func(cron *batchv1.CronJob) { cron.Status.LastScheduleTime = new(metav1.Now()) })
		})
		w.awaitVerdict(pod, api.Deleted, api.FaultWorkload, `the next run of CronJob "export"`)
		w.do(func() {
			owner := w.podRecords(pod.UID)[0].Record.Owner
			w.demand(unless(owner.Kind == "CronJob", "its owner is %+v", owner))
		})
	})
}
