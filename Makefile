# Every target builds the same way, so that all of them share Go's build cache.
export CGO_ENABLED := 0
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

ARCHIVE ?= build/epitaph.tar
BIN ?= bin

# The programs take their version from git wherever it can read the checkout, even if GOFLAGS has -buildvcs=false.
BUILD_FLAGS := -ldflags='-s -w' $(shell git rev-parse --verify HEAD > /dev/null 2>&1 && echo -buildvcs=auto)
# gRPC's tracing needs html/template, which makes the linker keep every exported method.
AGENT_FLAGS := -tags grpcnotrace

.PHONY: help build image push dist demo test test-unit e2e bench lint generate release-api

help: ## This list
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 12

build: ## The agent, its sender, the aggregator, the notifier and the plugin, in bin/; needs only Go
	GOOS=linux go build $(BUILD_FLAGS) $(AGENT_FLAGS) -o $(BIN)/epitaph-agent ./agent
	GOOS=linux go build $(BUILD_FLAGS) -o $(BIN)/epitaph-last-gasp ./agent/sender
	GOOS=linux go build $(BUILD_FLAGS) -o $(BIN)/epitaph-aggregator ./aggregator
	GOOS=linux go build $(BUILD_FLAGS) -o $(BIN)/epitaph-notifier ./notifier
	go build $(BUILD_FLAGS) -o $(BIN)/kubectl-epitaph ./cli
	ln -sf kubectl-epitaph $(BIN)/kubectl_complete-epitaph

image: build ## An OCI archive, build/epitaph.tar
	mkdir -p "$(dir $(ARCHIVE))"
	go run -C scripts/image . $(IMAGE_FLAGS) -archive "$(abspath $(ARCHIVE))" "$$(go env GOARCH)=$(abspath $(BIN))"

push: ## Push amd64 and arm64 to IMAGE=REGISTRY/NAME:TAG
	@test -n "$(IMAGE)" || { echo 'make push needs IMAGE=REGISTRY/NAME:TAG' >&2; exit 2; }
	GOARCH=amd64 $(MAKE) build BIN=build/amd64
	GOARCH=arm64 $(MAKE) build BIN=build/arm64
	go run -C scripts/image . -push "$(IMAGE)" "amd64=$(CURDIR)/build/amd64" "arm64=$(CURDIR)/build/arm64"

dist: ## The files of a release, in dist/; see docs/contributing.md
	@scripts/dist

demo: ## Start a lab, kill pods and a kernel, print the verdicts; needs root
	@scripts/demo

test: ## Unit tests with the race detector, then tests on a real control plane, kubelet and kernel; needs root
	@scripts/test unit alerts manifests receivers control-plane demo-path

test-unit: ## The quick part, with the simulation; needs only Go
	@scripts/test-unit

e2e: ## Every lab test that has not passed on this code yet; needs root
	@scripts/test --unless-passed runtimes control-plane cluster facts verdicts gangs everyday storage remedies retries scenarios last-gasp trials \
		kernels operate rollout faults release containerd-2

bench: ## The benchmarks, which also write build/bench.json; needs root
	@scripts/bench

lint: ## Type check, linters, and a check that generated files are current
	@scripts/lint

generate: ## Regenerate the eBPF objects, the protobuf code, the CRDs and the debug page
	scripts/generate

release-api: ## At a release: make the present gRPC schema the one that `make lint` holds later changes against
	cd proto && "$$(../scripts/tool buf)/buf" build --exclude-source-info -o released.binpb
