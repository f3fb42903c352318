package ingest

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/server/auth"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// inquiriesAtOnce is how many nodes one call asks at a time.
	inquiriesAtOnce = 32
	inquiryTimeout  = 10 * time.Second
)

type inquiry struct {
	*epitaphv1.Inquiry
	sent   bool
	answer chan *epitaphv1.NodeState
}

func (s *session) takeFindings(findings *epitaphv1.Findings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.inquiries, func(i *inquiry) bool { return i.GetId() == findings.GetId() })
	if i >= 0 && findings.GetState() != nil {
		s.inquiries[i].answer <- findings.GetState()
		s.inquiries = slices.Delete(s.inquiries, i, i+1)
	}
}

// Inquire asks a node's agent for its state, and escapes the answer. It sets the question's ID.
func (s *Sessions) Inquire(ctx context.Context, node string, question *epitaphv1.Inquiry) (*epitaphv1.NodeState, error) {
	var to *session
	s.with(node, func(a *agent) { to = a.session })
	if to == nil {
		return nil, errors.New("its agent has no stream to this aggregator")
	}
	question.Id = rand.Uint64() //nolint:gosec // it only pairs the answer with its question
	asked := &inquiry{Inquiry: question, answer: make(chan *epitaphv1.NodeState, 1)}
	to.change(func() { to.inquiries = append(to.inquiries, asked) })
	defer to.change(func() { to.inquiries = slices.DeleteFunc(to.inquiries, func(i *inquiry) bool { return i == asked }) })
	select {
	case state := <-asked.answer:
		cleanStrings(state.ProtoReflect())
		return state, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(inquiryTimeout):
		return nil, errors.New("its agent has a stream, but does not answer")
	}
}

// Inspector passes questions on to the agents, and keeps none of their answers. Either replica can, since both have every stream.
type Inspector struct {
	epitaphv1.UnimplementedNodeServiceServer

	reviewer *auth.Reviewer
	sessions *Sessions
	cache    *kube.Cache
	// slots also bound the inquiries on one stream.
	slots *auth.Slots
}

// NewInspector returns the service.
func NewInspector(reviewer *auth.Reviewer, sessions *Sessions, cache *kube.Cache) *Inspector {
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
			response := s.inspect(ctx, node, request.GetDisk())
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

func (s *Inspector) inspect(ctx context.Context, node string, disk bool) *epitaphv1.InspectResponse {
	if s.cache.Node(node) == nil {
		return &epitaphv1.InspectResponse{Node: text.Clean(node, 253), Problem: wire.NoSuchNode}
	}
	state, err := s.sessions.Inquire(ctx, node, &epitaphv1.Inquiry{Disk: disk})
	if err != nil {
		return &epitaphv1.InspectResponse{Node: node, Problem: err.Error()}
	}
	for _, pod := range state.GetPods() {
		if cleanRef(pod.GetPod()) {
			s.cache.NamePod(node, pod.GetPod())
		}
	}
	return &epitaphv1.InspectResponse{Node: node, State: state}
}

// partOf is what a namespace may see of a node.
func partOf(state *epitaphv1.NodeState, namespace string) *epitaphv1.NodeState {
	foreign := func(use *epitaphv1.PodUse) bool { return use.GetPod().GetNamespace() != namespace }
	return &epitaphv1.NodeState{
		Filesystems: state.GetFilesystems(), Pods: slices.DeleteFunc(state.GetPods(), foreign), PodsLeftOut: state.GetPodsLeftOut(),
	}
}

func cleanStrings(message protoreflect.Message) {
	_ = protorange.Range(message, func(path protopath.Values) error { // it fails only where this function does
		last := path.Index(-1)
		if s, ok := last.Value.Interface().(string); ok {
			cleaned := protoreflect.ValueOfString(text.Clean(s, 1024))
			if parent := path.Index(-2).Value; last.Step.Kind() == protopath.ListIndexStep {
				parent.List().Set(last.Step.ListIndex(), cleaned)
			} else {
				parent.Message().Set(last.Step.FieldDescriptor(), cleaned)
			}
		}
		return nil
	})
}
