package disk

import (
	"testing"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestDiskShowsTheLimit(t *testing.T) {
	if got := describeLimit(&epitaphv1.StorageUse{UsedBytes: 100 << 20, DeletedOpenBytes: 36 << 20, LimitBytes: 100 << 20}); got != "136% of 100 MiB (pod)" {
		t.Error(got)
	}
}
