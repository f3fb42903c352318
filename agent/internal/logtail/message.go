package logtail

import (
	"path"
	"strings"

	"epitaph.dev/epitaph/agent/internal/bundles"
	"epitaph.dev/epitaph/agent/internal/host"
)

// messageWindow is how much of a termination message's end is read. The kubelet reads 4 KiB, and may so cut a secret.
const messageWindow = 64 << 10

// messageFile is where the kubelet keeps a termination message: containers/CONTAINER/NAME in the pod's folder, with a random name
// for each run.
type messageFile struct{ container, name string }

// findMessage returns the zero value for a sandbox, and for a container whose config is not known.
func findMessage(config bundles.Config, podUID string) (found messageFile) {
	for _, mount := range config.Mounts {
		folder, name := path.Split(mount.Source)
		above, container := path.Split(path.Clean(folder))
		if strings.HasSuffix(above, "/"+podUID+"/containers/") {
			found = messageFile{container, name} // the kubelet's comes after any volume's
		}
	}
	return found
}

// readMessage returns nothing where there is no such file.
func (r *Reader) readMessage(podUID string, m messageFile) string {
	if m == (messageFile{}) {
		return ""
	}
	folder, err := r.Secrets.OpenPod(podUID)
	if err != nil {
		return ""
	}
	defer folder.Close()
	file, err := host.OpenRegular(folder, path.Join("containers", m.container, m.name))
	if err != nil {
		return ""
	}
	defer file.Close()
	message, cut, _ := end(file, messageWindow)
	if cut { // its first line may lack its beginning, and with that what marks a secret
		_, message, _ = strings.Cut(message, "\n")
	}
	return strings.TrimSpace(message)
}
