package ebpfgasp

import (
	"errors"
	"fmt"
	"testing"
)

func TestPickCPUs(t *testing.T) {
	for _, c := range []struct {
		allowed         []int
		isolated, quiet string
		want            string
	}{
		{[]int{0, 1}, "", "(null)", "[0 1]"},
		{[]int{0, 1, 2, 3, 4, 5}, "4-5", "3", "[1 2]"},
		{[]int{0, 1, 2}, "1-2", "", "[2 0]"},
	} {
		if got, err := pickCPUs(c.allowed, c.isolated, c.quiet); err != nil || fmt.Sprint(got) != c.want {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
	if _, err := pickCPUs([]int{3}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("with one CPU: got %v", err)
	}
}
