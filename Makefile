# The steps of .ci/run, by name.

LINTER  := go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
MODULES := $(dir $(wildcard go.mod */go.mod))

# Runs a command in every module, and stops at the first failure.
each = @for module in $(MODULES); do echo "$$module: $(1)"; (cd $$module && $(1)) || exit; done

.PHONY: all fmt vet lint cross test spec

all: fmt vet lint cross test spec

fmt:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }

vet:
	$(call each,go vet ./... && go mod tidy -diff)

lint:
	$(call each,$(LINTER) run)

# Nothing runs these builds, so they skip the optimiser, which is much of their time.
cross:
	GOOS=darwin go build -gcflags='all=-N -l' . ./cmd/...
	GOOS=windows go build -gcflags='all=-N -l' . ./cmd/...

# A missing server or tool fails here, where plain "go test ./..." would skip.
test:
	$(call each,REDLOCK_TEST_STRICT=1 go test -race -count=1 -timeout=15m ./...)

spec:
	spec/check
