package ingest

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/lastwords"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestAMessageIsCheckedLikeALog(t *testing.T) {
	tail := &epitaphv1.LogTail{PodUid: "uid", ContainerId: "id"}
	tail.Message = []string{"password=hunter2 \a"}
	if !cleanLogTail(tail) || !slices.Equal(tail.GetMessage(), []string{`password=*** \x07`}) || tail.GetLines() != nil {
		t.Errorf("got %v", tail)
	}
	tail.Message = slices.Repeat([]string{strings.Repeat("x ", 1000)}, 100)
	if !cleanLogTail(tail) || proto.Size(tail) > lastwords.MessageBytes {
		t.Errorf("kept %d bytes", proto.Size(tail))
	}
}

func TestNoTextOfALogGetsIntoItsError(t *testing.T) {
	for logged, valid := range map[*epitaphv1.LoggedError]bool{
		{Class: api.ClassHeap, Runtime: api.RuntimeJVM, Fingerprint: "0a1b2c3d"}: true,
		{Class: api.ClassNoOutput}:                      true,
		{Class: "hunter2"}:                              false,
		{Class: api.ClassHeap, Runtime: "hunter2"}:      false,
		{Class: api.ClassOther, Fingerprint: "hunter2"}: false,
	} {
		tail := &epitaphv1.LogTail{PodUid: "uid", ContainerId: "id", Error: logged, Headline: "password=hunter2 \a", MillisecondsBefore: []int64{1}}
		if !cleanLogTail(tail) || (tail.GetError() != nil) != valid || tail.GetHeadline() != `password=*** \x07` || tail.GetMillisecondsBefore() != nil {
			t.Errorf("%v: got %v", logged, tail)
		}
	}
}
