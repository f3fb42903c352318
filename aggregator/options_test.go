package main

import (
	"io"
	"strings"
	"testing"
)

func TestAWrongFlagIsNamed(t *testing.T) {
	check := func(args ...string) error {
		var o options
		flags := o.flags()
		flags.SetOutput(io.Discard)
		if err := flags.Parse(args); err != nil {
			return err
		}
		return o.validate()
	}
	if err := check("--delete-despite=cordon,finalizers", "--budget-percent=100"); err != nil {
		t.Error(err)
	}
	for _, wrong := range []string{
		"--record-max-age=0", "--record-max-count=0", "--node-record-max-age=0", "--node-record-max-count=0",
		"--budget-percent=101", "--budget-max=0", "--budget-window=1ms", "--remedy-rate=0", "--on-panic=reboot",
		"--record-labels=a,b,c,d,e,f,g,h,i", "--record-labels=not a label", "--delete-despite=all", "--peer-ip=leader",
	} {
		name, _, _ := strings.Cut(wrong, "=")
		if err := check(wrong); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", wrong, err)
		}
	}
}
