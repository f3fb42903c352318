package secrets

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"time"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/lastwords"
)

// Run is one run of a container.
type Run struct {
	PodUID, Container string
	Started           time.Time
	// Environment has entries of the form NAME=value. It is nil where it is not known.
	Environment []string
}

// Values returns all that a container got from Secrets, or an error if that cannot be known. Call Exited first.
func (k *Keeper) Values(run Run) (lastwords.Values, error) {
	k.mu.Lock()
	all, err := k.collect(run)
	k.mu.Unlock()
	if err != nil {
		return lastwords.Values{}, err
	}
	values, ok := lastwords.NewValues(all)
	if !ok {
		return lastwords.Values{}, errTooLarge
	}
	return values, nil
}

func (k *Keeper) collect(run Run) ([]string, error) {
	p := k.pods[run.PodUID]
	if p == nil {
		return nil, errors.New("the pod's spec is not known")
	}
	i := slices.IndexFunc(p.Containers, func(c kube.Container) bool { return c.Name == run.Container })
	if i < 0 {
		return nil, errors.New("the container's spec is not known")
	}
	secrets := p.Containers[i].Secrets
	if secrets.InEnvironment() && run.Environment == nil {
		return nil, errors.New("the container's environment is not known")
	}
	all := inEnvironment(secrets, run.Environment)
	for _, volume := range p.SecretVolumes {
		mountedWhole := slices.Contains(secrets.Mounts, kube.SecretMount{Volume: volume.Name})
		if !mountedWhole && !slices.Contains(secrets.Mounts, kube.SecretMount{Volume: volume.Name, SubPath: true}) {
			continue
		}
		values, err := k.inVolume(p, volume, run, mountedWhole)
		if err != nil {
			return nil, fmt.Errorf("the volume %s: %w", volume.Name, err)
		}
		all = append(all, values...)
		if size(all) > 2*lastwords.MaxValueBytes { // NewValues has the exact bound
			return nil, errTooLarge
		}
	}
	return all, nil
}

func (k *Keeper) inVolume(p *pod, volume kube.SecretVolume, run Run, mountedWhole bool) ([]string, error) {
	if h := p.histories[volume.Name]; h != nil && h.covers(run.Started) {
		return h.values, nil
	}
	folder, err := k.OpenPod(p.UID)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	values, err := readUnchanged(folder, volume, run.Started)
	if err != nil && !mountedWhole {
		return readSubPaths(folder, volume, run.Container)
	}
	return values, err
}

// readUnchanged is for a volume that is too large for a history.
func readUnchanged(podFolder *os.File, spec kube.SecretVolume, started time.Time) ([]string, error) {
	volume, err := host.OpenFolder(podFolder, volumePath(spec))
	if err != nil {
		return nil, err
	}
	defer volume.Close()
	current, err := currentVersion(volume)
	if err != nil {
		return nil, err
	}
	if current.written.After(started) {
		return nil, errors.New("it has changed since the container started, and its earlier values are not known")
	}
	return current.read(volume, spec.MayHold)
}

// readSubPaths reads the kubelet's bind mounts, in which a file stays as it was at the container's start. A folder is emptied
// at a rotation, and an unmounted file is empty, so only files with content count.
func readSubPaths(podFolder *os.File, volume kube.SecretVolume, container string) ([]string, error) {
	name := path.Join("volume-subpaths", volume.Name, container)
	folder, err := host.OpenFolder(podFolder, name)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	mounts, err := folder.ReadDir(maxNames)
	if err != nil {
		return nil, err
	}
	values, err := readFiles(podFolder, name, func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	for _, mount := range mounts {
		if info, err := os.Lstat(path.Join(host.PathOf(folder), mount.Name())); err != nil || info.IsDir() || info.Size() == 0 {
			return nil, errors.New("a subPath no longer has its content")
		}
	}
	return values, nil
}
