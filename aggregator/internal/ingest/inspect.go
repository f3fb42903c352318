package ingest

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/status"

	"epitaph.dev/epitaph/aggregator/internal/agents"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/server/auth"
	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// inquiriesAtOnce is how many nodes one call asks at a time.
const inquiriesAtOnce = 32

// Inspector passes questions on to the agents, and keeps none of their answers. Either replica can, since both have every stream.
type Inspector struct {
	epitaphv1.UnimplementedNodeServiceServer

	reviewer *auth.Reviewer
	sessions *agents.Sessions
	cache    *kube.Cache
	// slots also bound the inquiries on one stream.
	slots *auth.Slots
}

// NewInspector returns the service.
func NewInspector(reviewer *auth.Reviewer, sessions *agents.Sessions, cache *kube.Cache) *Inspector {
	slots := auth.NewSlots(auth.Share{Each: 2, All: 8}, auth.Share{Each: 4, All: 8})
	return &Inspector{reviewer: reviewer, sessions: sessions, cache: cache, slots: slots}
}

// Inspect implements epitaphv1.NodeServiceServer.
func (s *Inspector) Inspect(request *epitaphv1.InspectRequest, stream epitaphv1.NodeService_InspectServer) error {
	release, err := s.reviewer.Admit(stream.Context(), request.GetNamespace(), s.slots)
	if err != nil {
		return err
	}
	defer release()
	if !s.cache.IsListed() {
		return status.Error(codes.Unavailable, "the aggregator has just started, and is still listing the pods")
	}
	nodes := request.GetNodes()
	if len(nodes) == 0 {
		for _, node := range s.cache.Nodes() {
			nodes = append(nodes, node.Name)
		}
	}
	if namespace := request.GetNamespace(); namespace != "" {
		hosting := s.cache.NodesHosting(namespace)
		nodes = slices.DeleteFunc(nodes, func(node string) bool { return !hosting[node] })
	}
	group, ctx := errgroup.WithContext(stream.Context())
	group.SetLimit(inquiriesAtOnce)
	var sending sync.Mutex
	for _, node := range slices.Compact(slices.Sorted(slices.Values(nodes))) {
		group.Go(func() error {
			if ctx.Err() != nil {
				return status.FromContextError(ctx.Err()).Err()
			}
			response := s.inspect(ctx, node, request)
			if response.State != nil && request.GetNamespace() != "" {
				response.State = partOf(response.GetState(), request.GetNamespace())
			}
			sending.Lock()
			defer sending.Unlock()
			return stream.Send(response)
		})
	}
	return group.Wait()
}

func (s *Inspector) inspect(ctx context.Context, node string, request *epitaphv1.InspectRequest) *epitaphv1.InspectResponse {
	if s.cache.Node(node) == nil {
		return &epitaphv1.InspectResponse{Node: text.Clean(node, 253), Problem: wire.NoSuchNode}
	}
	state, err := s.sessions.Inquire(ctx, node, &epitaphv1.Inquiry{Disk: request.GetDisk(), PodUid: text.Clean(request.GetPodUid(), nameBytes)})
	if err != nil {
		return &epitaphv1.InspectResponse{Node: node, Problem: err.Error()}
	}
	for _, pod := range state.GetPods() {
		if cleanRef(pod.GetPod()) {
			s.cache.NamePod(node, pod.GetPod())
		}
	}
	for _, container := range state.GetContainers() {
		container.Message = wording.Living(container)
		if cleanRef(container.GetPod()) {
			s.cache.NamePod(node, container.GetPod())
		}
	}
	return &epitaphv1.InspectResponse{Node: node, State: state}
}

// partOf is what a namespace may see of a node.
func partOf(state *epitaphv1.NodeState, namespace string) *epitaphv1.NodeState {
	foreign := func(use *epitaphv1.PodUse) bool { return use.GetPod().GetNamespace() != namespace }
	foreignContainer := func(c *epitaphv1.ContainerState) bool { return c.GetPod().GetNamespace() != namespace }
	return &epitaphv1.NodeState{
		Containers:  slices.DeleteFunc(state.GetContainers(), foreignContainer),
		Filesystems: state.GetFilesystems(), Pods: slices.DeleteFunc(state.GetPods(), foreign), PodsLeftOut: state.GetPodsLeftOut(),
	}
}
