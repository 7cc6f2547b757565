MODULES  := . lab lab/field
GOLANGCI := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
APIDIFF  := golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
MODULE   := github.com/steady/steady
BASELINE := .ci/api.export

# The race detector needs cgo, which Go turns off where there is no C compiler.
RACE := $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
# Vetting is left to make vet: on a cold cache it would analyse every dependency.
TEST := -vet=off -timeout 30m $(TESTFLAGS)

# $(call needs,PROGRAMS) names each program for want of which tests were skipped.
needs = @for program in $(1); do command -v $$program >/dev/null || echo "Skipped the tests that need $$program: .ci/run shows how to install it."; done

.PHONY: test test-race test-slow test-long test-lab test-field sweep lint vet api api-baseline figures

# The library's quick tests. A test that takes over a second skips itself under -short. In a fresh clone
# most of the time goes on building, so this leaves out the examples, the simulations and debug
# information, and lets the compiler and the linker collect garbage less often.
test:
	go test -short -gcflags=all=-dwarf=false -toolexec 'env GOGC=400' $(TEST) $$(go list ./... | grep -v -e /examples/ -e /internal/testing/)
	$(call needs,redis-server)

test-race:
	go test -short -race $(TEST) ./...
	$(call needs,redis-server)

test-slow: test-long test-lab test-field

# All of the library's tests. The race detector is off, since it slows the simulations many times over.
test-long:
	go test $(TEST) ./...
	$(call needs,redis-server)

# Real SDKs and other libraries, fleets of processes, and the soak. The model vendors' SDKs take many minutes to
# compile, so their packages run without the race detector, and share a build with test-field.
test-lab:
	go test -C lab -p 1 $(RACE) $(TEST) $$(go list -C lab ./... | grep -v -e /sdks -e /tenants -e /limiters)
	go test -C lab -p 1 $(TEST) ./sdks ./tenants ./limiters
	$(call needs,redis-server promtool)

# Heavy SDKs against real servers. The race detector is off, since it would compile them all again.
test-field:
	go test -C lab/field -p 1 $(TEST) ./...
	$(call needs,nginx haproxy prometheus etcd kube-apiserver weed)

# Compares steady with a plain client in generated scenarios. See docs/never-worse.md.
SEEDS ?= 300
FROM  ?= 1000
sweep:
	go test ./internal/testing/differential -v -count 1 -timeout 2h -run '^TestSweep$$' -seeds $(SEEDS) -from $(FROM)

lint:
	GOBIN=$(CURDIR)/bin go install $(GOLANGCI)
	@for module in $(MODULES); do (cd $$module && $(CURDIR)/bin/golangci-lint run ./...) || exit 1; done

vet:
	@for module in $(MODULES); do go vet -C $$module ./... && go mod tidy -C $$module -diff || exit 1; done
	@for target in windows/amd64 darwin/arm64 linux/386; do echo "go vet for $$target"; GOOS=$${target%/*} GOARCH=$${target#*/} go vet ./... || exit 1; done

# apidiff exits with 0 whatever it finds, so its output is the verdict.
api:
	@breaks=$$(go run $(APIDIFF) -m -incompatible $(BASELINE) $(MODULE)) && test -z "$$breaks" || { echo "$$breaks"; echo "This change would break programs."; exit 1; }

api-baseline:
	GOFLAGS=-trimpath go run $(APIDIFF) -m -w $(BASELINE) $(MODULE)

# One package at a time, so that no measurement shares the machine with another. A figure that misses its
# bar is still written, and so are the rest.
figures:
	@missed=0; for module in $(MODULES); do STEADY_FIGURES=$(CURDIR) go test -C $$module -p 1 -count 1 -timeout 60m -run '^TestFigure' ./... || missed=1; done; exit $$missed
