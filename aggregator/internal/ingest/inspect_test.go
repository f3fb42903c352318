package ingest

import (
	"testing"

	"google.golang.org/protobuf/proto"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestANamespaceSeesOnlyItsOwnPartOfANode(t *testing.T) {
	stateOf := func(namespaces ...string) *epitaphv1.NodeState {
		state := &epitaphv1.NodeState{}
		for _, namespace := range namespaces {
			pod := &epitaphv1.PodRef{Namespace: namespace}
			state.Pods = append(state.Pods, &epitaphv1.PodUse{Pod: pod})
			state.Containers = append(state.Containers, &epitaphv1.ContainerState{Pod: pod})
		}
		return state
	}
	if got := partOf(stateOf("other", "team", ""), "team"); !proto.Equal(got, stateOf("team")) {
		t.Errorf("got %v", got)
	}
}
