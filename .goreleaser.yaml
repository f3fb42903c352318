# scripts/dist runs this, after it has put the chart, the install file and the images in build/release. Nothing is published.
version: 2
project_name: epitaph
snapshot:
  version_template: "{{ .Env.VERSION }}"
builds:
  - main: ./cli
    binary: kubectl-epitaph
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath, -buildvcs=auto]
    ldflags: [-s -w]
archives:
  - name_template: "kubectl-epitaph_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files: [LICENSE]
    format_overrides:
      - {goos: windows, formats: [zip]}
sboms:
  - artifacts: archive
    args: [$artifact, --output, spdx-json=$document]
krews:
  - name: epitaph
    url_template: "{{ .Env.DOWNLOAD_URL }}/{{ .ArtifactName }}"
    short_description: Say why pods and nodes died
    description: Says why a pod died, whose fault it was and whether a retry can help. It needs Epitaph in the cluster.
    repository: {owner: kubernetes-sigs, name: krew-index}
    skip_upload: true
checksum:
  name_template: checksums.txt
  extra_files:
    - glob: build/release/*
changelog:
  disable: true
