package watch

import (
	"bytes"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"

	"epitaph.dev/epitaph/cli/internal/output"
	"epitaph.dev/epitaph/cli/internal/output/outputtest"
)

func TestWatchTellsExitsApart(t *testing.T) {
	for exit, want := range map[string]string{
		`process {name: "dd"} exit_code: 137 fatal_signal {oom_kill {victim {name: "dd"} limit_bytes: 1024}}`: `OOM kill: the kernel killed process "dd", at a limit of 1 KiB.`,
		`process {name: "dd"} exit_code: 137`:                        `  Process "dd" ended with code 137.`,
		`process {name: "sleep"} exit_code: 137 sandbox: true`:       "",
		`process {name: "pause"} exit_code: 137 container: "filler"`: `Process "pause" ended`,
	} {
		var out bytes.Buffer
		response := &epitaphv1.WatchResponse{}
		err := prototext.Unmarshal([]byte("event {container_exit {"+exit+"}}"), response)
		printResponse(&output.Printer{Out: &out}, response)
		if err != nil || !strings.Contains(out.String(), want) || want == "" && out.Len() > 0 {
			t.Errorf("%s: got %q, %v", exit, &out, err)
		}
	}
}

func TestAnEventCarriesNoEscapeCode(t *testing.T) {
	outputtest.DemandEscaped(t, func(p *output.Printer, evil string, _ api.PodEpitaph) {
		printResponse(p, &epitaphv1.WatchResponse{
			Event: &epitaphv1.Event{Kind: &epitaphv1.Event_KernelReport{KernelReport: &epitaphv1.KernelReport{Message: evil}}},
		})
	})
}
