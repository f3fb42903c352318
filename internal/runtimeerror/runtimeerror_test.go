package runtimeerror

import (
	"strings"
	"testing"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

const (
	runc = "failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create failed: " +
		"unable to start container process: "
	mounting = runc + `error during container init: error mounting "/var/lib/kubelet/pods/u/volume-subpaths/hunter2" to rootfs at "/etc/app": `
)

var failures = map[string]Failure{
	runc + `exec: "/missing": stat /missing: no such file or directory: unknown`: {`exec: "/missing": no such file or directory`, api.FaultWorkload},
	runc + `exec: "psql": executable file not found in $PATH: unknown`:           {`exec: "psql": not found in $PATH`, api.FaultWorkload},
	runc + `exec: "psql -W hunter2": executable file not found in $PATH`:         {`exec: "psql …": not found in $PATH`, api.FaultWorkload},
	runc + `exec: "KEY=hunter2 ./run": stat KEY=hunter2 ./run: no such file or directory`: {
		`exec: "…": no such file or directory`, api.FaultWorkload,
	},
	runc + `exec: "context canceled": permission denied`:                      {`exec: "context …": permission denied`, api.FaultWorkload},
	runc + `invalid environment variable "KEY=hunter2\x00": nul byte`:         {"invalid environment variable", api.FaultWorkload},
	runc + `chdir to cwd ("/app") set in config.json failed: not a directory`: {`chdir to cwd ("/app"): not a directory`, api.FaultWorkload},
	runc + `container init was OOM-killed (memory limit too low?)`:            {"memory limit too low: oom-killed", api.FaultWorkload},
	"executable file `run -p hunter2` not found in $PATH: No such file or directory": {
		`exec: "run …": not found in $PATH`, api.FaultWorkload,
	},
	"open executable: Permission denied":                                             {`exec: "…": permission denied`, api.FaultWorkload},
	"exec /hunter2: exec format error":                                               {"exec format error", api.FaultWorkload},
	mounting + "mount: not a directory":                                              {`error mounting a volume to rootfs at "/etc/app": not a directory`, api.FaultWorkload},
	mounting + "mount: permission denied":                                            {`error mounting a volume to rootfs at "/etc/app": permission denied`, api.FaultUnknown},
	mounting + "no space left on device":                                             {`error mounting a volume to rootfs at "/etc/app": no space left on device`, api.FaultNode},
	runc + `error mounting "a" to rootfs at "/input/output error": invalid argument`: {"error mounting: invalid argument", api.FaultUnknown},

	"failed to create shim task: context deadline exceeded":                {"context deadline exceeded", api.FaultNode},
	"failed to start shim: fork/exec /bin/shim: cannot allocate memory":    {"fork/exec: cannot allocate memory", api.FaultNode},
	`sandbox container "abc" is not running`:                               {"the sandbox is not running", api.FaultNode},
	runc + "error setting cgroup config: resource temporarily unavailable": {"resource temporarily unavailable", api.FaultUnknown},
	runc + "error running hook #0: exit status 1, stderr: hunter2":         {"", api.FaultUnknown},
}

func TestRead(t *testing.T) {
	for message, want := range failures {
		if got := Read(message); got != want || Read(got.Summary) != want {
			t.Errorf("%s: got %+v and then %+v, want %+v", message, got, Read(got.Summary), want)
		}
	}
}

func TestOnlyTheOCIRuntimesErrorsAreSummarised(t *testing.T) {
	const kubelets = `failed to reserve container name "main"`
	if got := Quotable(kubelets); got != kubelets {
		t.Errorf("got %q", got)
	}
	if got := Quotable(`container create failed: exec: "run hunter2": permission denied`); got != `exec: "run …": permission denied` {
		t.Errorf("got %q", got)
	}
}

// An argument of the command never gets out.
func FuzzRead(f *testing.F) {
	for message := range failures {
		f.Add(message)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		got := Read(runc + `exec: "app --key=swordfish ` + strings.ReplaceAll(strings.ToLower(rest), "swordfish", ""))
		if strings.Contains(got.Summary, "--key=") || len(got.Summary) > 256 || got.Fault != api.FaultWorkload {
			t.Errorf("got %+v", got)
		}
	})
}
