//go:build lab

package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"

	authnv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Kubeconfig writes a file for a service account.
func Kubeconfig(t *testing.T, namespace, account string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "kubeconfig")
	Check(t, clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: "lab",
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: Config.Host, CertificateAuthorityData: Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"lab": {Token: Token(t, namespace, account, authnv1.TokenRequestSpec{})}},
	}, file))
	return file
}

// Process is a program on the host. It is stopped when its test ends.
type Process struct {
	*exec.Cmd
	t    *testing.T
	log  string
	once sync.Once
}

// Start runs a program.
func Start(t *testing.T, program string, args ...string) *Process {
	t.Helper()
	p := &Process{Cmd: exec.Command(program, args...), t: t, log: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(p.log)
	Check(t, err)
	p.Stdout, p.Stderr = log, log
	Check(t, p.Start())
	t.Cleanup(func() {
		_ = p.end(syscall.SIGKILL)
		Check(t, log.Close())
		if t.Failed() {
			output := regexp.MustCompile(`.*"level":"DEBUG.*\n`).ReplaceAllString(p.Log(), "")
			t.Logf("the output of %s:\n%s", program, output[max(len(output)-16<<10, 0):])
		}
	})
	return p
}

func (p *Process) end(signal syscall.Signal) (err error) {
	p.once.Do(func() {
		_ = p.Process.Signal(signal) // it may have ended by itself, which Wait tells
		err = p.Wait()
	})
	return err
}

// Stop sends a signal and waits. After SIGTERM the program must exit with 0, which one that has raced does not.
func (p *Process) Stop(signal syscall.Signal) {
	if err := p.end(signal); signal == syscall.SIGTERM && err != nil {
		p.t.Errorf("%s did not stop cleanly: %v", p.Path, err)
	}
}

// Log returns all its output so far.
func (p *Process) Log() string {
	content, err := os.ReadFile(p.log)
	Check(p.t, err)
	return string(content)
}

// AwaitLog waits until its output matches a pattern.
func (p *Process) AwaitLog(pattern string) {
	p.t.Helper()
	Eventually(p.t, func() error {
		return Unless(regexp.MustCompile(pattern).MatchString(p.Log()), "%s has not printed %s", p.Path, pattern)
	})
}

// StartAggregator runs a binary under the shipped service account, and waits until it is ready.
func StartAggregator(t *testing.T, binary, health string, flags ...string) *Process {
	t.Helper()
	p := Start(t, binary, append(flags, "--health-address="+health, "--kubeconfig="+Kubeconfig(t, Namespace, "epitaph-aggregator"))...)
	t.Cleanup(func() {
		p.Stop(syscall.SIGTERM)
		if regexp.MustCompile("DATA RACE").MatchString(p.Log()) {
			t.Error("the aggregator has a data race")
		}
	})
	AwaitURL(t, "http://"+health+"/readyz")
	return p
}
