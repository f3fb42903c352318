package bundles

import (
	"os"
	"path"
	"regexp"
	"slices"

	"epitaph.dev/epitaph/agent/internal/host"
)

// layout is how a runtime keeps its bundles.
type layout struct {
	usualFolder string
	// mountPoint matches what the runtime mounts in a bundle. Its group is the folder of all bundles, which k3s and others move.
	mountPoint *regexp.Regexp
	config     string
}

var layouts = []layout{
	{ // containerd
		"/run/containerd/io.containerd.runtime.v2.task/k8s.io",
		regexp.MustCompile(`^(.*/io\.containerd\.runtime\.v2\.task/k8s\.io)/[0-9a-f]{64}/rootfs$`),
		"config.json",
	},
	{ // CRI-O
		"/run/containers/storage/overlay-containers",
		regexp.MustCompile(`^(.*/\w+-containers)/[0-9a-f]{64}/userdata/shm$`),
		"userdata/config.json",
	},
}

// folder has a bundle for each container, with its ID as the name.
type folder struct {
	path   string // resolved
	config string
}

func (f folder) configOf(id string) string { return path.Join(f.path, id, f.config) }

func findFolders(root host.Root) (found []folder) {
	mounts, _ := host.Mounts(root.Proc("1")) // the usual folders may do
	for _, l := range layouts {
		paths := []string{l.usualFolder}
		for _, mount := range mounts {
			if match := l.mountPoint.FindStringSubmatch(mount.Mountpoint); match != nil && !slices.Contains(paths, match[1]) {
				paths = append(paths, match[1])
			}
		}
		for _, onNode := range paths {
			resolved, err := root.Path(onNode)
			if err == nil {
				_, err = os.Stat(resolved)
			}
			if err == nil {
				found = append(found, folder{resolved, l.config})
			}
		}
	}
	return found
}
