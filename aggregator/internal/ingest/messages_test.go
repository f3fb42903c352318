package ingest

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/internal/lastwords"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestAMessageIsCheckedLikeALog(t *testing.T) {
	tail := &epitaphv1.LogTail{PodUid: "uid", ContainerId: "id"}
	if cleanLogTail(tail) {
		t.Error("took a tail without words")
	}
	tail.Message = []string{"password=hunter2 \a"}
	if !cleanLogTail(tail) || !slices.Equal(tail.GetMessage(), []string{`password=*** \x07`}) || tail.GetLines() != nil {
		t.Errorf("got %v", tail)
	}
	tail.Message = slices.Repeat([]string{strings.Repeat("x ", 1000)}, 100)
	if !cleanLogTail(tail) || proto.Size(tail) > lastwords.MessageBytes {
		t.Errorf("kept %d bytes", proto.Size(tail))
	}
}
