//go:build lab && bench

package controlplane

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const ranksPerNode = 8

func rankAddress(rank int) string { return fmt.Sprintf("10.80.%d.%d", rank/250, rank%250+1) }

// TestMeasureGangs kills rank 0 of a ring. The loss then goes round it both ways, a millisecond for each rank.
func TestMeasureGangs(t *testing.T) {
	lab.WaitLimit = lab.LongWait
	freezeControllers(t)
	useShippedEnvironment(t)
	startAggregator(t, "--log-level=info")
	for _, size := range []int{8, 64, 1000} {
		waits := timeGang(t, size)
		inTime, _ := slices.BinarySearch(waits, time.Second)
		lab.Figure(t, fmt.Sprintf("gang_%d_share_in_time", size), float64(inTime)/float64(len(waits)))
		lab.Figure(t, fmt.Sprintf("gang_%d_conditions_s", size), waits[len(waits)-1].Seconds())
	}
}

// timeGang returns how long each follower waited for its condition, sorted.
func timeGang(t *testing.T, size int) (waits []time.Duration) {
	name := fmt.Sprint("gang", size)
	ranks, agents := startGang(t, name, size)
	changes := follow(t, "pods", "metadata.namespace=default", ranks[size-1].ResourceVersion)
	exited := map[types.UID]time.Time{}
	var mu sync.Mutex
	began := time.Now()
	exit := func(rank, lost, distance int) {
		event := segfault(ranks[rank])
		event.Time = timestamppb.Now()
		e := event.GetContainerExit()
		e.Lifetime = durationpb.New(time.Hour)
		e.ExitCode, e.FatalSignal = 137, &epitaphv1.Signal{Number: 9, Origin: epitaphv1.Origin_ORIGIN_OUTSIDE, Sender: &epitaphv1.Process{Name: "bash"}}
		if distance > 0 {
			e.ExitCode, e.FatalSignal, e.LostPeers = 1, nil, []*epitaphv1.LostPeer{{Address: rankAddress(lost % size)}}
			mu.Lock()
			exited[ranks[rank].UID] = time.Now()
			mu.Unlock()
		}
		agents[rank/ranksPerNode].report(t, uint64(rank%ranksPerNode+1), event)
	}
	var dying sync.WaitGroup
	defer dying.Wait()
	dying.Go(func() {
		exit(0, 0, 0)
		for distance := 1; distance <= size/2; distance++ {
			time.Sleep(time.Until(began.Add(time.Duration(distance) * time.Millisecond)))
			exit(distance, distance-1, distance)
			if opposite := size - distance; opposite != distance {
				exit(opposite, opposite+1, distance)
			}
		}
	})
	for len(waits) < size-1 {
		select {
		case <-time.After(lab.WaitLimit):
			t.Fatalf("%d of %d followers have their condition", len(waits), size-1)
		case change := <-changes:
			pod, _ := change.Object.(*corev1.Pod)
			if pod == nil {
				t.Fatalf("the watch ended: %v", change)
			}
			condition := podstate.Condition(pod, api.RetryableCondition)
			mu.Lock()
			if at, waiting := exited[pod.UID]; waiting && condition.Status == corev1.ConditionTrue {
				if !strings.Contains(condition.Message, "pod "+ranks[0].Name+",") {
					t.Errorf("%s has the wrong first failure: %s", pod.Name, condition.Message)
				}
				waits = append(waits, time.Since(at))
				delete(exited, pod.UID)
			}
			mu.Unlock()
		}
	}
	slices.Sort(waits)
	return waits
}

func startGang(t *testing.T, name string, size int) (ranks []*corev1.Pod, agents []*agent) {
	lab.Run(t, "kubectl", "create", "job", name, "--image="+lab.Image)
	job, err := lab.Client.BatchV1().Jobs("default").Get(t.Context(), name, metav1.GetOptions{})
	lab.Check(t, err)
	for len(ranks) < size {
		n := newNode(t)
		for i := range ranksPerNode {
			pod := n.runPod(t, fmt.Sprint(name, "-", i), func(pod *corev1.Pod) {
				pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: name, UID: job.UID, Controller: new(true)}}
			})
			address := fmt.Sprintf(`{"status": {"podIP": %[1]q, "podIPs": [{"ip": %[1]q}]}}`, rankAddress(len(ranks)))
			pod, err = lab.Client.CoreV1().Pods("default").Patch(t.Context(), pod.Name, types.MergePatchType, []byte(address), metav1.PatchOptions{}, "status")
			lab.Check(t, err)
			ranks = append(ranks, pod)
		}
		agents = append(agents, n.connect(t).keepBeating(t))
	}
	time.Sleep(5 * time.Second) // for the API server to come to rest
	return ranks, agents
}
