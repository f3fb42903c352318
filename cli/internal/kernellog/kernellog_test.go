package kernellog

import (
	"bytes"
	"compress/gzip"
	"errors"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestKernelLog(t *testing.T) {
	const log = "[1.000000] Kernel panic - not syncing: caf\u00e9\x07"
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, packErr := packer.Write([]byte(log))
	wide, wideErr := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(log)
	if err := errors.Join(packErr, packer.Close(), wideErr); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ input, args, want string }{
		{log, "-", `The kernel panicked: café\x07`},
		{packed.String(), "- -o json", `"panic": true`},
		{wide, "-", `café\x07`},
		{"usb 1-1: new device", "-", "No panic"},
		{"", "-", "read -: it is empty"},
		{"\x89PNG\x1a\x01\x02", "-", "read -: it is no text"},
		{packed.String()[:20], "-", "- is cut off, and the part before that has no report"},
		{packed.String()[:packed.Len()-6], "-", "- is cut off. This is from the part before that.\nThe kernel panicked"},
		{"\xfd7zXZ\x00", "-", "xz format"},
		{"", "- -o xml", "want one of json, yaml, text"},
		{"", "/not/there", "no such file"},
		{"", "/", "is a directory"},
		{"", "a b", "takes one argument"},
	} {
		var out bytes.Buffer
		command := Command()
		command.SetArgs(strings.Fields(c.args))
		command.SetIn(strings.NewReader(c.input))
		command.SetOut(&out)
		command.SetErr(&out)
		if err := command.Execute(); !strings.Contains(out.String(), c.want) {
			t.Errorf("%q: got %q and %v, want %q", c.args, &out, err, c.want)
		}
	}
}
