// Command image packs the programs that run in a cluster into a container image, without a container engine. The same
// binaries always give the same image.
//
//	image -archive FILE [-name REFERENCE] [-uncompressed] ARCH=FOLDER
//	image -push REFERENCE ARCH=FOLDER...
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// archiveName is by default the image that deploy/base names.
var archiveName = flag.String("name", "localhost/epitaph:dev", "the image's name in the archive")

var programs = []string{"epitaph-agent", "epitaph-aggregator", "epitaph-last-gasp", "epitaph-notifier"}

func main() {
	archive := flag.String("archive", "", "write an OCI archive to this file")
	reference := flag.String("push", "", "push to this reference, with the credentials in Docker's config file")
	uncompressed := flag.Bool("uncompressed", false, "leave the layer uncompressed, which an emulated guest loads faster")
	flag.Parse()
	if err := run(*archive, *reference, *uncompressed, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(archive, reference string, uncompressed bool, platforms []string) error {
	if (archive == "") == (reference == "") || len(platforms) == 0 || archive != "" && len(platforms) > 1 {
		return errors.New("want -archive with one ARCH=FOLDER, or -push with one or more")
	}
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, platform := range platforms {
		arch, folder, _ := strings.Cut(platform, "=")
		image, err := build(arch, folder, uncompressed)
		if err != nil {
			return err
		}
		descriptor := v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}
		if archive != "" {
			descriptor.Annotations = map[string]string{
				"io.containerd.image.name": *archiveName, "org.opencontainers.image.ref.name": *archiveName,
			}
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: descriptor})
	}
	if archive != "" {
		return writeArchive(archive, index)
	}
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return fmt.Errorf("-push: %w", err)
	}
	return remote.WriteIndex(parsed, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
}

func build(arch, folder string, uncompressed bool) (v1.Image, error) {
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	for _, program := range programs {
		content, err := os.ReadFile(filepath.Join(folder, program))
		if err != nil {
			return nil, err
		}
		if err := archive.WriteHeader(&tar.Header{Name: program, Mode: 0o755, Size: int64(len(content))}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(content); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	layer := static.NewLayer(files.Bytes(), types.OCIUncompressedLayer)
	if !uncompressed {
		var err error
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil }
		layer, err = tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
		if err != nil {
			return nil, err
		}
	}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON),
		&v1.ConfigFile{
			OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
			Config: v1.Config{User: "65532:65532", Cmd: []string{"/epitaph-aggregator"}, Labels: map[string]string{
				"org.opencontainers.image.licenses": "Apache-2.0",
			}},
		})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

func writeArchive(path string, index v1.ImageIndex) error {
	dir, err := os.MkdirTemp("", "epitaph-image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if _, err := layout.Write(dir, index); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	return errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close())
}
