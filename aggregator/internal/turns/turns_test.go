package turns

import (
	"strings"
	"testing"
)

func TestNamesTakeTurnsAndLeaveNothingBehind(t *testing.T) {
	var all Lines[byte, string, *Queue[string]]
	for item := range strings.FieldsSeq("a1 a2 a3 b1 c1 c2") {
		all.Join(item[0], &Queue[string]{}).Add(item)
	}
	if all.Len() != 6 || all.LenOf('a') != 3 || all.LenOf('z') != 0 {
		t.Errorf("%d wait, %d for a and %d for z", all.Len(), all.LenOf('a'), all.LenOf('z'))
	}
	var taken []string
	for all.Len() > 0 {
		taken = append(taken, all.Take())
	}
	if got := strings.Join(taken, " "); got != "a1 b1 c1 a2 c2 a3" {
		t.Errorf("they were taken as %s", got)
	}
	if len(all.lines) > 0 || len(all.order) > 0 {
		t.Errorf("empty lines are kept: %v, %v", all.lines, all.order)
	}
}
