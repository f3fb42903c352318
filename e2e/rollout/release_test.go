//go:build lab

package rollout

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

// release is a copy of dist/ outside the checkout.
type release struct{ dir, version string }

func TestTheRelease(t *testing.T) {
	r := release{dir: t.TempDir()}
	lab.Run(t, "cp", "-a", lab.Repo+"/dist/.", r.dir)
	r.version = strings.TrimSuffix(strings.TrimPrefix(filepath.Base(r.file(t, "epitaph-*.tgz")), "epitaph-"), ".tgz")
	lab.Run(t, "tar", "-xzf", r.file(t, "kubectl-epitaph_*_linux_amd64.tar.gz"), "-C", r.dir)
	t.Setenv("PATH", r.dir+":"+os.Getenv("PATH"))

	image, err := os.Open(r.file(t, "epitaph-image_*_amd64.tar"))
	lab.Check(t, err)
	defer image.Close()
	_, err = lab.Try(image, lab.Repo+"/scripts/lab", "ssh", "node1", "ctr -n k8s.io images import -")
	lab.Check(t, err)
	inOrder(t, step{"its files", r.testFiles}, step{"the install file", r.testInstallFile}, step{"a git URL", r.testGit}, step{"the chart", r.testChart})
}

func (r release) file(t *testing.T, pattern string) string {
	found, err := filepath.Glob(filepath.Join(r.dir, pattern))
	if err != nil || len(found) != 1 {
		t.Fatalf("%s: got %v, %v", pattern, found, err)
	}
	return found[0]
}

func (r release) testFiles(t *testing.T) {
	checked := lab.Run(t, "sh", "-c", "cd "+r.dir+" && sha256sum --check checksums.txt")
	files, err := os.ReadDir(lab.Repo + "/dist")
	lab.Check(t, err)
	if strings.Count(checked, ": OK") != len(files)-1 {
		t.Errorf("of %d files, it checks:\n%s", len(files), checked)
	}
	sums := lab.Run(t, "cat", r.dir+"/checksums.txt")
	platforms := regexp.MustCompile(`uri: .*/(\S+)\s+sha256: (\w+)`).FindAllStringSubmatch(lab.Run(t, "cat", r.dir+"/epitaph-krew.yaml"), -1)
	for _, platform := range platforms {
		if !strings.Contains(sums, platform[2]+"  "+platform[1]) {
			t.Errorf("krew's checksum of %s is not the file's", platform[1])
		}
	}
	if len(platforms) != 6 {
		t.Errorf("krew has %v", platforms)
	}
	lab.Run(t, "unzip", "-t", r.file(t, "*_windows_arm64.zip"), "kubectl-epitaph.exe")
	lab.Run(t, "grep", "-q", "github.com/cilium/ebpf", r.file(t, "epitaph-image_*_arm64.tar.sbom.json"))
	lab.Run(t, "grep", "-q", "k8s.io/client-go", r.file(t, "*_darwin_arm64.tar.gz.sbom.json"))
}

func demandVerdict(t *testing.T, pod string) {
	lab.Plugin(t, "status node1 -o jsonpath={.nodes[0].state.sources[?(@.name==\"exits\")].state}", 0, "^ok$")
	lab.Create(t, lab.NewPod(pod, "node1", lab.Overflow))
	lab.AwaitVerdict(t, pod, api.Crashed, "kernel", api.RetryableUnknown, "SIGSEGV")
	lab.Plugin(t, "why "+pod, 0, "died of SIGSEGV")
}

func (r release) testInstallFile(t *testing.T) {
	lab.Run(t, "kubectl", "apply", "-f", r.dir+"/epitaph-observe.yaml")
	lab.Run(t, "kubectl", "-n", lab.Namespace, "scale", "deployment/epitaph-aggregator", "--replicas=1")
	demandVerdict(t, "from-file")
	lab.Run(t, "kubectl", "delete", "-f", r.dir+"/epitaph-observe.yaml")
}

func (r release) testGit(t *testing.T) {
	t.Setenv("EPITAPH_NAMESPACE", "ops")
	url := "file://" + strings.TrimSpace(lab.Run(t, "git", "-C", lab.Repo, "rev-parse", "--show-toplevel")) + "//deploy/"
	own := t.TempDir()
	write(t, own+"/kustomization.yaml", `
namespace: ops
namePrefix: acme-
resources: ["`+url+`overlays/observe"]
components: ["`+url+`components/kind"]
images: [{name: localhost/epitaph, newTag: "`+r.version+`"}]`)
	lab.Run(t, "kubectl", "apply", "-k", own)
	demandVerdict(t, "from-git")
	lab.Run(t, "kubectl", "delete", "-k", own)
}

func (r release) testChart(t *testing.T) {
	t.Setenv("EPITAPH_NAMESPACE", "charted")
	lab.Run(t, "helm", "install", "epitaph", r.file(t, "epitaph-*.tgz"), "--namespace=charted", "--create-namespace", "--set", "components.kind=true")
	demandVerdict(t, "from-chart")
}
