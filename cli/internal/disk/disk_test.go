package disk

import (
	"bytes"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"epitaph.dev/epitaph/cli/internal/output"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestDiskShowsTheLimit(t *testing.T) {
	if got := describeLimit(&epitaphv1.StorageUse{UsedBytes: 100 << 20, DeletedOpenBytes: 36 << 20, LimitBytes: 100 << 20}); got != "136% of 100 MiB (pod)" {
		t.Error(got)
	}
}

func TestWhatFillsOutsidePodsComesFirst(t *testing.T) {
	for use, want := range map[string]string{
		"time_left {seconds: 60} outside_pods_per_second: 2048 pods_per_second: 9":                  "Growth outside the pods is filling nodefs of n, by 2 KiB/s.",
		"time_left {seconds: 60} outside_pods_per_second: 9 pods_per_second: 2048 outside_pods: 79": "NODE",
		"warning: true outside_pods: 79":                    "Nearly all",
		`warning: true outside_pods: 79 resource: "inodes"`: "Nearly all that fills the inode table of nodefs",
		"warning: true outside_pods: 40":                    "NODE",
		"outside_pods_per_second: 2048 outside_pods: 79":    "NODE",
	} {
		var out bytes.Buffer
		node := &epitaphv1.InspectResponse{}
		err := prototext.Unmarshal([]byte(`node: "n" state {filesystems {filesystem: "nodefs" capacity: 100 available: 20 `+use+"}}"), node)
		printFilesystems(&output.Printer{Out: &out}, []*epitaphv1.InspectResponse{node}, true)
		if err != nil || !strings.HasPrefix(out.String(), want) {
			t.Errorf("%s: got %v and\n%s", use, err, &out)
		}
	}
}
