package agents

import (
	"testing"
	"testing/synctest"
	"time"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestADeletedAgentsStreamEndsAfterAnyPanicHasHeardIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSessions()
		deleted := s.Open("deleted", &epitaphv1.Hello{Node: "a"}, time.Now())
		other := s.Open("other", &epitaphv1.Hello{Node: "b"}, time.Now())
		s.AgentGone("deleted")
		time.Sleep(goneAfter - time.Second)
		if deleted.Ended() {
			t.Error("it has ended too soon")
		}
		time.Sleep(2 * time.Second)
		if !deleted.Ended() || other.Ended() || s.Connected() != 1 {
			t.Errorf("got %v and %v", deleted.Ended(), other.Ended())
		}
	})
}
