VERSION ?= 0.1.0-dev
LINTER := 2.16.0
GOOS ?= $(shell go env GOOS)
GOARCH ?= $(shell go env GOARCH)
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/freshet
LINT := $(CACHE)/golangci-lint-$(LINTER)/bin/golangci-lint
PACKAGE := freshet-$(VERSION)-$(GOOS)-$(GOARCH)
# The race detector needs a C compiler.
RACE ?= $(shell command -v "$$(go env CC)" >/dev/null && echo -race)
# The cases whose outcome depends on the source's kind and version.
SOURCE_TESTS ?= Hazards|Types|Collations|Spellings|Compare|Alike|Filters|Quer|XA|Held|Definition|GoesAway|ForeignKey|Alarm|Event|Cuts|HalfOpen|Clash|Binlog|Restart|FailoverBehind|Switchover|Replica|TLSTo|Huge|Check|Refusals|RandomWrites|Breaker|SaleFrom|HoldsExpire|SaleTables|TestInit|OldStatistics|ToldFromACopy|StartedLater|HoldsUpOnly|WrittenByHand|LoggedLong|WillNotEnd|Connections|AccountLimit|DependOnToday|NoSetting|OddColumns
# The end-to-end cases with the most going on at once. The race detector makes a case several times slower, so only these get it.
RACE_TESTS ?= Rush|OpenTransaction|WillNotEnd|SaleFrom|HoldsExpire|ManyViews|OneColdKey|RandomWrites|PagesInMemoryFollow|BloomFilterFollows|ShardsMove|ChangeOvertakes|Breaker|OlderClaim|DefinitionsUnderLoad|SlotsMigrate|RequestBodies|DatabaseSwitch|ScheduledPasses
# These start brokers of their own, or write very much. test-matrix and test-full run them.
SLOW_TESTS := ThreeSecuredBrokers|OldestKafka|LargeEventsWithKafkaPaused|TestKafkaOutage|EditsWithKafkaDown|HugeTransaction|HeavyWrites|TwoIngestsAtOnce
TEST := go test -count=1 -timeout 90m -parallel 3

.PHONY: help build demo test-quick test test-plain test-raced test-source test-deploy test-matrix test-full chaos lint vulnerabilities fuzz bench dist tools

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 17

tools:
	@command -v go >/dev/null || { echo "Go is not on PATH; get Go 1.27 or later from https://go.dev/dl" >&2; exit 1; }

build: tools ## Build bin/freshet
	go build -o bin/freshet ./cmd/freshet

demo: build ## Run the shop on local MySQL, Kafka and Redis
	@exec bin/freshet demo

test-quick: tools ## Run the tests that need no server, in seconds
	go test $$(go list ./... | grep -vE '/(test|chaos|browser|deploy|bench|store|coordination)$$')

test: tools ## Run the tests on MySQL 8.4, Kafka and Redis
	$(MAKE) -j2 test-plain test-raced
	$(TEST) ./internal/store -run Simulation
	$(TEST) ./chaos

test-plain:
	$(TEST) ./test -skip '$(RACE_TESTS)|$(SLOW_TESTS)'

test-raced:
	@test -n "$(RACE)" || echo "No C compiler was found, so the race detector is off; install gcc to turn it on." >&2
	$(TEST) $(RACE) -p 1 -parallel 2 -skip Simulation $$(go list ./... | grep -vE '/(test|chaos|browser|deploy)$$')
	$(TEST) $(RACE) -parallel 2 ./test -run '$(RACE_TESTS)'

test-source: tools ## Run the source's cases on SOURCE=8.0.33, 9.6.0 or mariadb
	FRESHET_MYSQL=$(SOURCE) $(TEST) ./test -run '$(SOURCE_TESTS)'

test-deploy: tools ## Test the dashboard and the deployment files; needs chromium and promtool
	$(TEST) ./browser ./deploy

test-matrix: test ## Also run the slowest cases, and the source's on MySQL 8.0, MySQL 9.6 and MariaDB
	$(TEST) ./test -run '$(SLOW_TESTS)'
	for source in 8.0.33 9.6.0 mariadb; do $(MAKE) test-source SOURCE=$$source || exit; done

test-full: tools ## Run the tests at full size, without the race detector
	FRESHET_FULL=1 $(TEST) -p 1 $$(go list ./... | grep -vE '/(browser|deploy)$$')

chaos: tools ## Break processes and servers under load for 20 minutes, and check every read
	FRESHET_FULL=1 FRESHET_SEED=$(or $(SEED),$$(date +%s)) $(TEST) -v ./chaos

lint: tools $(LINT) ## Check types, style and go.mod
	go vet ./...
	go mod tidy -diff
	$(LINT) run

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINTER)

vulnerabilities: tools ## Look up known vulnerabilities in the code that is called; needs the internet
	go run golang.org/x/vuln/cmd/govulncheck@v1.11.0 ./...

fuzz: tools ## Fuzz each parser for 20 seconds
	for target in position:Token frame:Decode view:Cursor view:Filter source:Events; do \
		go test ./internal/$${target%:*} -run '^$$' -fuzz Fuzz$${target#*:} -fuzztime 20s || exit; done

bench: tools ## Measure Freshet beside its peers; BENCH=Reads runs one part
	$(if $(BENCH),,FRESHET_CHART=$(CURDIR)/docs/ratios.svg) $(TEST) ./bench -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x

dist: tools ## Build a package in dist/, for GOOS and GOARCH
	rm -rf dist/$(PACKAGE)
	CGO_ENABLED=0 GOOS=$(GOOS) GOARCH=$(GOARCH) go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o dist/$(PACKAGE)/freshet ./cmd/freshet
	cp -R README.md CHANGELOG.md LICENSE docs dist/$(PACKAGE)
	tar -C dist -czf dist/$(PACKAGE).tar.gz $(PACKAGE)
