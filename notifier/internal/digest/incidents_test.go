package digest

import (
	"fmt"
	"testing"
	"time"

	"epitaph.dev/epitaph/notifier/internal/notice"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestAnIncidentIsOneMessage(t *testing.T) {
	job := &epitaphv1.Workload{Kind: "Job", Name: "train"}
	death := func(pod, code string, facts *epitaphv1.Facts) *epitaphv1.Event {
		return &epitaphv1.Event{
			Cluster: "prod", Pod: &epitaphv1.PodRef{Uid: pod, Namespace: "ml", Name: pod}, Workload: job,
			Kind: &epitaphv1.Event_PodVerdict{PodVerdict: &epitaphv1.PodVerdict{ReasonCode: code, Fault: "Workload", Facts: facts}},
		}
	}
	logged := func(pod, fingerprint string) *epitaphv1.Event {
		return death(pod, "ApplicationError", &epitaphv1.Facts{Error: &epitaphv1.LoggedError{Fingerprint: fingerprint}})
	}
	follower := func(pod string) *epitaphv1.Event {
		event := logged(pod, "of-"+pod)
		event.GetPodVerdict().Facts.Follows = &epitaphv1.PeerDeath{ReasonCode: "ContainerOOM"}
		return event
	}
	failure := &epitaphv1.Event{
		Cluster: "prod", Workload: job, Kind: &epitaphv1.Event_JobFailure{JobFailure: &epitaphv1.JobFailure{Namespace: "ml", Name: "train", Uid: "job"}},
	}
	for want, events := range map[string][]*epitaphv1.Event{
		"[first: Job ml/train in prod: 3 deaths, ContainerOOM, and the Job failed]": {
			follower("a"), death("first", "ContainerOOM", nil), follower("b"), failure, failure,
		},
		"[c: Job ml/train in prod: 2 deaths, ApplicationError b: Job ml/train in prod: 1 death, ApplicationError]": {
			logged("a", "1"), logged("b", "2"), logged("c", "1"),
		},
		"[: Job ml/train in prod: 1 failure, JobFailed]": {failure, failure},
	} {
		b := newBook(time.Now())
		for _, event := range events {
			n, _ := notice.Of(event)
			b.add(n, Pace{}, time.Now())
		}
		var got []string
		for _, open := range b.Topics {
			got = append(got, open.Message.Pod+": "+open.Message.Title())
		}
		if fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestAJobsFailureIsNewsAfterItsDeathsHaveBeenTold(t *testing.T) {
	b := newBook(time.Now())
	key := notice.Topic{Kind: notice.PodDeath, Namespace: "ml", OwnerKind: "Job", OwnerName: "train", Code: "Crashed"}
	b.add(notice.Notice{Topic: key, ID: "pod"}, Pace{}, time.Now())
	b.Topics[0].told(b.Topics[0].Message, time.Now())
	key.Code = notice.JobFailed
	b.add(notice.Notice{Topic: key, ID: "job"}, Pace{}, time.Now())
	if due := b.due(Pace{Reminder: time.Hour}, func(*topic) bool { return false }, time.Now()); len(due) != 1 || due[0].Message.Code != notice.JobFailed {
		t.Errorf("%d are due", len(due))
	}
}
