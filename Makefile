# ARGS passes flags to the command behind a target: make test ARGS='-run Failover'.
ARGS ?=
DIST ?= dist
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
INSTALL := integration/tools/install
# The same settings for build, lint, tests and archives, so that they share the build cache.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(shell go env GOFLAGS) -trimpath)

.DEFAULT_GOAL := build
.PHONY: help build install dist run test long tools old-kafkas kafka-3.9 zookeeper-3.9 lint bench bench-failover bench-commits bench-zookeeper bench-repair bench-scrape bench-quota sim fuzz chaos busy large swap oauth clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9.-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/klamm
	go build -o bin/klamm ./cmd/klamm

install: ## Put klamm where go install puts programs
	go install ./cmd/klamm

dist: ## Write archives for Linux and macOS, with checksums, into dist
	@cmd/klamm/packaging/dist.sh '$(DIST)' $(PLATFORMS)

# If set-up fails, klamm dev may still find a ZooKeeper, or says how to get one.
run: build ## Start ZooKeeper and three brokers on this machine
	@-$(MAKE) --no-print-directory zookeeper-3.9
	bin/klamm dev $(ARGS)

# Tests that lack a program skip, and the run ends by naming them.
test: ## Run the tests, installing what they need (ARGS=./log narrows it to a package)
	@$(INSTALL)-gotestsum.sh
	@-$(INSTALL)-programs.sh javac kcat strace pip npm chromium kerberos apt-lists
	@-$(MAKE) --no-print-directory tools
	@-integration/groups/install-clients.sh
	@integration/tools/test.sh $(ARGS)

long: ## Run the tests that make test leaves out for their length
	@$(MAKE) --no-print-directory test ARGS="./integration/... -run '$$(paste -sd '|' integration/tools/long-tests.txt)' $(ARGS)"

tools: zookeeper-3.9 ## Put Apache Kafka 2.4, 2.8, 3.9 and 4, their tools and ZooKeeper 3.9 in .tools
	@$(INSTALL)-kafka.sh kafka-4
	@$(INSTALL)-kafka.sh kafka-2.4.1
	@$(INSTALL)-kafka.sh kafka-2.8.2

old-kafkas: kafka-3.9
	@for version in 2.4.1 2.8.2 3.3.2 3.6.2; do $(INSTALL)-kafka.sh kafka-$$version || exit; done

kafka-3.9:
	@$(INSTALL)-programs.sh java mvn
	@$(INSTALL)-kafka.sh kafka-3.9

zookeeper-3.9: kafka-3.9
	@$(INSTALL)-kafka.sh zookeeper-3.9

lint: ## Run gofmt, go vet and golangci-lint
	@$(INSTALL)-lint.sh
	@unformatted=$$(gofmt -l $$(go list -f '{{.Dir}}' ./...) | sort -u); \
		test -z "$$unformatted" || { echo "gofmt would change:"; echo "$$unformatted"; exit 1; }
	go vet ./...
	.tools/bin/golangci-lint run ./...

bench: tools ## Measure klamm beside Apache Kafka 3.9 and 4 (ARGS=-h for flags)
	go run ./integration/bench $(ARGS)

bench-failover: zookeeper-3.9 ## Measure how long writes stall when a broker is killed, goes silent or loses its disk
	@$(INSTALL)-programs.sh kcat strace
	go run ./integration/bench -failover $(ARGS)

bench-commits: zookeeper-3.9 ## Measure offset commits beside Apache Kafka 3.9
	go run ./integration/groups/bench $(ARGS)

bench-zookeeper: zookeeper-3.9 ## Measure ZooKeeper's heap and log, and consumers' pauses in a freeze and a clean-up
	@$(INSTALL)-programs.sh javac
	go test ./integration/ensemble -run '^$$' -bench . -benchtime 1x -timeout 30m $(ARGS)

bench-repair: zookeeper-3.9 ## Measure the pause at a damaged batch, what its repair copies, and the cost of scrubbing
	go test ./integration/repair -run '^$$' -bench . -benchtime 1x -timeout 30m $(ARGS)

bench-scrape: zookeeper-3.9 ## Measure a scrape of one broker with 10,000 partitions
	go test ./integration/observe -run '^$$' -bench Scrape -benchtime 10x $(ARGS)

bench-quota: zookeeper-3.9 ## Measure how closely clients keep to a byte quota
	go run ./integration/quotabench $(ARGS)

sim: ## Run the simulators over many seeds
	GOGC=800 go test -timeout 30m ./broker/internal/sim -run TestSeeds -v -seeds 10000 $(ARGS)
	go test ./consumergroup/internal/reconcile -run 'TestSimulation$$' -seeds 100000
	go test ./consumergroup/internal/rebalance -run 'TestSimulation$$' -seeds 30000
	go test ./consumergroup/internal/incremental -run 'TestSimulation$$' -seeds 10000

FUZZTIME ?= 10m
fuzz: ## Run each fuzz target for FUZZTIME (ARGS='SASL|JAAS' chooses among them)
	integration/tools/fuzz.sh $(FUZZTIME) '$(ARGS)'

chaos: zookeeper-3.9 old-kafkas ## Inject 200 faults into a real cluster under load (ARGS=-h for flags)
	@$(INSTALL)-programs.sh strace
	go run ./integration/chaos $(ARGS)

busy: zookeeper-3.9 ## Oversubscribe the cores for 30 minutes, with ZooKeeper elections, and want no broker evicted
	go test -count=1 -timeout 60m -v ./integration/failover -run BusyMachine -busy 30m $(ARGS)

large: zookeeper-3.9 ## End a broker that holds 100,000 assignments in each way, and want ZooKeeper unharmed
	go test -count=1 -timeout 30m -v ./integration/ensemble -run ManyAssignments -groups 500 $(ARGS)

swap: zookeeper-3.9 old-kafkas ## Turn live clusters of five Kafka releases into klamm clusters, and back
	@$(INSTALL)-programs.sh javac kerberos
	go test -count=1 -timeout 60m -v ./integration/swap -run TestThereAndBack -full $(ARGS)

oauth: tools ## Give the same OAuth settings and tokens to klamm and to Kafka with Strimzi's jars
	@$(INSTALL)-kafka.sh strimzi-oauth
	go test -count=1 -v ./integration/oauth -run TestOAuthBetweenBrokers -with-kafka $(ARGS)

clean: ## Remove bin and dist
	rm -rf bin dist
