# Programs that the tests need and the machine lacks are installed under .tools.
export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin

# All is compiled as a release is: the tests run what ships, and share its build cache.
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

# The linter's cache names files by their full paths, so checkouts cannot share one.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache

VERSION  ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
FUZZTIME ?= 10m
ROUNDS   ?= 200
FAULTS   ?= 100
SEEDS    ?= 10000
CORES    ?= $(shell getconf _NPROCESSORS_ONLN)

SIM   := ./internal/cluster/sim
TOOLS := mosquitto redis haproxy mqttjs chromium promtool helm compose

.PHONY: help build run cluster web proto dist test test-dist test-kubernetes race race-build lint cross check fuzz crash crash-redis chaos failover large sim sim-metadata soak clean
.PHONY: bench bench-api bench-cores bench-deep bench-fleet bench-join bench-latency bench-modes bench-scale $(TOOLS) kubernetes nats nfpm protoc

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' Makefile

build: ## Build bin/holdfast, one static binary
	go build -ldflags '-X github.com/holdfast-mqtt/holdfast/internal/app/cli.version=$(VERSION)' -o bin/holdfast ./cmd/holdfast

run: build ## Build and run a broker on 127.0.0.1:1883; ARGS go to serve
	bin/holdfast serve $(ARGS)

cluster: build ## Run three nodes on 127.0.0.1:1883-1885, to kill and restart; ARGS go to serve
	@scripts/cluster $(ARGS)

web: web/node_modules ## Rebuild the dashboard that the binary embeds
	cd web && npm run build

web/node_modules: web/package-lock.json
	@scripts/install-tool node
	cd web && npm ci --no-audit --no-fund && touch node_modules

proto: protoc ## Regenerate the Go code of the .proto files (needs micromamba)
	GOBIN=$(CURDIR)/.tools/bin go install google.golang.org/protobuf/cmd/protoc-gen-go
	protoc --go_out=. --go_opt=paths=source_relative $$(find internal -name '*.proto')

dist: nfpm ## Build the archives, Debian packages and checksums into dist/
	VERSION=$(VERSION) scripts/dist

# Vet is left to lint. Only the simulator has assertions, so the rest run what ships.
test: $(TOOLS) ## Install what the tests need, and run them
	go test -vet=off -tags invariants $(SIM) & sim=$$!; \
	go test -vet=off $$(go list ./... | grep -v '/cluster/sim$$'); rest=$$?; \
	wait $$sim && exit $$rest

test-dist: redis nfpm ## Try a release: the package, an archive, go install, and ARMv7 under qemu (Debian, root)
	go test -tags dist ./test/dist -count 1 -v -timeout 0

test-kubernetes: helm kubernetes ## Install each form of the Helm chart on a real kube-apiserver (Linux)
	go test -tags kubernetes ./test/deploy -count 1 -v -run TestKubernetes

# The detector is slow, so it gets the packages whose goroutines share most, and not the
# sweeps that drive them from one. RACED=./internal/... takes the rest too.
RACED  ?= . $(addprefix ./internal/,app/admin app/broker front/bridge front/consumer front/listen cluster/edge cluster/peer mqtt/... storage/commit storage/store/filelog storage/store/redisstore conformance)
SWEEPS := AtEachOperation|EachOperationFailsInTurn|MovedShardsGiveTheirRoomBack|DiskAgreesWithModel///seed=[12]

race: mosquitto redis ## Run in-process tests under the race detector (needs a C compiler)
	CGO_ENABLED=1 go test -race -tags pebblegozstd -vet=off -timeout 20m -skip '$(SWEEPS)' $(RACED)

race-build:
	CGO_ENABLED=1 go build -race -tags pebblegozstd $(RACED)

lint: web/node_modules ## Run vet, golangci-lint and tsc, and check that the embedded dashboard is current
	@scripts/install-tool golangci-lint
	go mod tidy -diff
	go vet -tags dist,kubernetes ./...
	go vet -tags invariants $(SIM) ./internal/base/guard ./internal/base/invariant
	golangci-lint run
	cd web && npm run check

cross: ## Check that it compiles for macOS, Windows and 32-bit Arm
	GOOS=darwin go vet ./cmd/...
	GOOS=windows go vet ./cmd/...
	GOARCH=arm go vet ./cmd/...

check: lint test race ## All that CI runs

fuzz: ## Fuzz each parser for FUZZTIME; FUZZ=regexp picks some
	scripts/fuzz '$(FUZZTIME)' '$(FUZZ)'

crash: ## Kill the broker ROUNDS times under load, checking every message
	go test ./test/crash -count 1 -v -timeout 0 -run TestKillOnDisk -rounds $(ROUNDS)

crash-redis: redis ## Kill the broker, Redis and both, and the broker with a write window, 50 times each
	go test ./test/crash -count 1 -v -timeout 0 -run 'TestRedis|TestWindow|TestKillOnRedis' -deaths 50

chaos: ## Strike a cluster with FAULTS kills, partitions, bad disks, joins and removals, checking every message (Linux, 15 minutes)
	go test ./test/chaos -count 1 -v -timeout 0 -parallel 1 -faults $(FAULTS) -moves 6 -depth 512 -failover 5s -pause 2s $(ARGS)

failover: haproxy mqttjs ## Take 300 MQTT.js and Paho clients behind HAProxy through a rolling restart, a join, a removal and a kill -9 (Linux)
	go test ./test/failover -count 1 -v -timeout 0 -clients 300 -restart-all $(ARGS)

large: ## Send a cluster messages of 16 MiB for 40 sessions, and refill a node with 20,000 that share theirs (Linux, 10 GB of disk)
	go test ./test/chaos -count 1 -v -timeout 0 -parallel 1 -run 'LargeMessages|CopiesOfShared' -large 16384 -large-count 2 -crowd 20000 -broadcasts 128 -depth 1000 $(ARGS)

sim: ## Simulate SEEDS clusters under faults, on all cores; SEED=n replays one, with its trace
	go test -c -tags invariants -o bin/sim.test $(SIM)
ifdef SEED
	bin/sim.test -test.run TestSeeds -seed $(SEED)
else
	seq $(CORES) | GOMAXPROCS=1 xargs -P $(CORES) -n 1 bin/sim.test -test.run 'TestSeeds|TestMaintenance' -test.v -seeds $(SEEDS) -stride $(CORES) -first
endif

sim-metadata: ## Measure the repair of 100 missed changes among a million retained messages (5 GB of memory)
	go test $(SIM) -count 1 -v -timeout 0 -run TestRepairCostsWhatDiffers -retained 1000000

bench: build ## Compare with each of FlashMQ, Mosquitto and NATS that is on PATH (Linux)
	go run ./tools/compare $(ARGS) bin/holdfast

bench-latency: build ## Chart latency against rate, and measure its tail through checkpoints and compaction (Linux)
	go run ./tools/latency -chart docs/images/latency.svg -modes super-durable,floor $(ARGS) bin/holdfast

bench-scale: build ## Measure the cost of a unit at one and at ten times the job (Linux)
	go run ./tools/scale $(ARGS) bin/holdfast

bench-cores: ## Route with no network on one core and on two, and show which locks are waited for
	go test -c -o bin/broker.test ./internal/app/broker
	bin/broker.test -test.run '^$$' -test.bench Routing//mixed -test.cpu 1,2 -test.count 3
	bin/broker.test -test.run '^$$' -test.bench Routing/busy/mixed -test.cpu 2 -test.mutexprofile bin/mutex.prof
	go tool pprof -peek 'Mutex..R?Unlock$$' bin/broker.test bin/mutex.prof

bench-api: ## Time the dashboard's requests on 100,000 sessions, a million retained and ten million queued messages
	go test ./test/api -count 1 -v -timeout 0 -run TestLarge -scale 1 -rounds 9 -strict $(ARGS)

bench-deep: build ## Measure deep queues and a million retained messages: memory, disk, restart and neighbours (Linux, 10 GB of disk)
	go run ./tools/deep $(ARGS) bin/holdfast

bench-fleet: ## Connect a million persistent clients to three nodes, and reconnect them all at once (Linux, 14 GB of memory)
	go run ./tools/fleet $(ARGS)

bench-modes: build redis ## Measure what each way of persisting costs, on disk and on Redis (3 minutes)
	go run ./tools/modes $(ARGS) bin/holdfast

bench-join: ## Join a fourth node to a large cluster under load, and measure what data and clients cost (Linux, 10 GB of disk)
	go test ./test/scale -count 1 -v -timeout 0 -scale 1 -steady 15s -strict $(ARGS)

soak: build ## Check that memory and disk stay level under an hour of traffic (Linux)
	go run ./tools/soak $(ARGS) bin/holdfast

$(TOOLS) kubernetes nats nfpm protoc:
	@scripts/install-tool $@

clean: ## Remove what the other targets made, but not a broker's data
	rm -rf bin dist .tools web/node_modules
