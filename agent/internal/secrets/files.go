package secrets

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path"
	"regexp"
	"time"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/lastwords"
)

// maxNames bounds the files and folders that are looked at for one volume.
const maxNames = 1024

var errTooLarge = errors.New("the Secrets are too large to mask")

// certificate is public, and often most of a volume.
var certificate = regexp.MustCompile(`-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\r\n]+-----END CERTIFICATE-----`)

// version is one content of a volume. The kubelet writes each into a new folder, and then renames a symlink to "..data".
type version struct {
	folder  string
	written time.Time
}

func volumePath(volume kube.SecretVolume) string {
	if volume.Projected {
		return path.Join("volumes/kubernetes.io~projected", volume.Name)
	}
	return path.Join("volumes/kubernetes.io~secret", volume.Name)
}

func currentVersion(volume *os.File) (version, error) {
	link := path.Join(host.PathOf(volume), "..data")
	folder, err := os.Readlink(link)
	if err != nil {
		return version{}, err
	}
	info, err := os.Lstat(link)
	if err != nil {
		return version{}, err
	}
	return version{folder, info.ModTime()}, nil
}

// read returns the content of each wanted file.
func (v version) read(volume *os.File, wanted func(file string) bool) ([]string, error) {
	values, err := readFiles(volume, v.folder, wanted)
	if err != nil {
		return nil, err
	}
	if now, _ := currentVersion(volume); now != v { // its files may have gone before they were listed
		return nil, errors.New("the volume changed while it was read")
	}
	return values, nil
}

// readFiles reads the wanted files in a folder, and in those below it.
func readFiles(parent *os.File, name string, wanted func(file string) bool) ([]string, error) {
	top, err := host.OpenFolder(parent, name)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	r := reader{top: top, wanted: wanted, namesLeft: maxNames, bytesLeft: lastwords.MaxValueBytes}
	if err := r.readFolder("."); err != nil {
		return nil, err
	}
	return r.values, nil
}

type reader struct {
	top                  *os.File
	wanted               func(file string) bool
	namesLeft, bytesLeft int
	values               []string
}

func (r *reader) readFolder(name string) error {
	folder, err := host.OpenFolder(r.top, name)
	if err != nil {
		return err
	}
	entries, err := folder.ReadDir(r.namesLeft + 1)
	_ = folder.Close()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	r.namesLeft -= len(entries)
	if r.namesLeft < 0 {
		return errTooLarge
	}
	for _, entry := range entries {
		var err error
		if file := path.Join(name, entry.Name()); entry.IsDir() {
			err = r.readFolder(file)
		} else if r.wanted(file) {
			err = r.readFile(file)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readFile(name string) error {
	file, err := host.OpenRegular(r.top, name)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, int64(r.bytesLeft)+1))
	if err != nil {
		return err
	}
	r.bytesLeft -= len(content)
	if r.bytesLeft < 0 {
		return errTooLarge
	}
	r.values = append(r.values, string(bytes.TrimSpace(certificate.ReplaceAll(content, nil))))
	return nil
}
