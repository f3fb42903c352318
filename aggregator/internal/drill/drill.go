// Package drill rehearses a node's panic. It only reads, and has the node's agent send a test.
package drill

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/agents"
	"epitaph.dev/epitaph/aggregator/internal/fencing"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/peers"
	"epitaph.dev/epitaph/aggregator/internal/server"
	"epitaph.dev/epitaph/aggregator/internal/server/auth"
	"epitaph.dev/epitaph/aggregator/internal/watch"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	maxDrills, maxPods = 4, 1000
	// testWithin spans the agent's first four tries.
	testWithin, askInterval = 16 * time.Second, 500 * time.Millisecond
)

// Config has the parts that a drill asks.
type Config struct {
	Reviewer *auth.Reviewer
	Sessions *agents.Sessions
	Cache    *kube.Cache
	Fencer   *fencing.Fencer
	// Only the leader knows the budget, so a standby passes the call on.
	Leader *peers.Leader
}

// Service implements epitaphv1.DrillServiceServer.
type Service struct {
	epitaphv1.UnimplementedDrillServiceServer
	Config

	running *semaphore.Weighted
}

// New returns the service.
func New(config Config) *Service {
	return &Service{Config: config, running: semaphore.NewWeighted(maxDrills)}
}

// Drill tests the way of the last gasp first, so that the plan is the fresher of the two.
func (s *Service) Drill(ctx context.Context, request *epitaphv1.DrillRequest) (response *epitaphv1.DrillResponse, err error) {
	if err := s.Reviewer.MayWatch(ctx, ""); err != nil {
		return nil, err
	}
	if !s.running.TryAcquire(1) {
		return nil, status.Errorf(codes.ResourceExhausted, "%d drills are under way; try again", maxDrills)
	}
	defer s.running.Release(1)
	if !s.Leader.IsSelf() {
		err = s.Leader.Forward(ctx, func(ctx context.Context, leader server.Connection) (err error) {
			response, err = epitaphv1.NewDrillServiceClient(leader).Drill(ctx, request)
			return err
		})
		return response, err
	}
	if s.Cache.Node(request.GetNode()) == nil {
		return nil, status.Error(codes.NotFound, wire.NoSuchNode)
	}
	response = s.test(ctx, request.GetNode())
	node, err := s.Fencer.Client.Node(ctx, request.GetNode()) // the cached one lacks much that the plan rests on
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	if node == nil {
		return nil, status.Error(codes.NotFound, wire.NoSuchNode)
	}
	if err := s.addPlan(ctx, response, node); err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return response, nil
}

func (s *Service) test(ctx context.Context, node string) *epitaphv1.DrillResponse {
	deadline := time.Now().Add(testWithin)
	for first := true; ; first = false {
		state, err := s.Sessions.Inquire(ctx, node, &epitaphv1.Inquiry{Retest: first})
		if err != nil {
			return &epitaphv1.DrillResponse{Problem: err.Error()}
		}
		coverage := state.GetCoverage()
		heard := slices.ContainsFunc(coverage.GetChannels(), (*epitaphv1.Channel).GetTested)
		if heard || coverage.GetState() == wire.Unsupported || time.Now().After(deadline) {
			return &epitaphv1.DrillResponse{Heard: heard, Coverage: coverage}
		}
		time.Sleep(askInterval)
	}
}

func (s *Service) addPlan(ctx context.Context, response *epitaphv1.DrillResponse, node *corev1.Node) error {
	plan, err := s.Fencer.Rehearse(ctx, node)
	if err != nil {
		return err
	}
	response.Outcome = string(plan.Outcome)
	response.OutcomeReason = plan.Why
	response.BudgetLeft = uint32(s.Fencer.BudgetLeft())

	pods, err := s.Fencer.ListPods(ctx, node.Name)
	pods = slices.DeleteFunc(pods, wire.Finished)
	for _, pod := range pods[:min(len(pods), maxPods)] {
		response.Pods = append(response.Pods, &epitaphv1.DrilledPod{
			Pod:      &epitaphv1.PodRef{Uid: string(pod.UID), Namespace: pod.Namespace, Name: pod.Name},
			Workload: watch.Workload(pod.Name, s.Cache.Owner(pod), nil),
			Action:   plan.ActionOn(pod),
		})
	}
	return err
}
