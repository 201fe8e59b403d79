PYTHON ?= python3
# Name a version of uv to install with it, which takes a fraction of pip's time.
UV_VERSION ?=
BIN := .venv/bin
FOR_USERS := .venv/.installed
FOR_DEVELOPERS := .venv/.installed-dev
PYTEST_ON_TWO_CORES := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo install install-dev test test-unit test-system test-gpu test-lowest test-newest
.PHONY: kafka minio lint compile benchmark

demo: $(FOR_USERS)
	$(BIN)/submit-workflow demo

install: $(FOR_USERS)

install-dev: $(FOR_DEVELOPERS)

test: $(FOR_DEVELOPERS)
	$(PYTEST_ON_TWO_CORES)

test-unit: $(FOR_DEVELOPERS)
	$(PYTEST_ON_TWO_CORES) tests/unit

# EPICS broadcasts on every interface, so its tests get a network namespace with only loopback.
test-system: $(FOR_DEVELOPERS) kafka minio
	$(BIN)/pytest tests/system -m 'not loopback_only'
	unshare --net $(if $(filter 0,$(shell id -u)),,--map-root-user) \
		sh -c 'PATH=$$PATH:/usr/sbin ip link set lo up && exec $(BIN)/pytest tests/system -m loopback_only'

test-gpu: $(FOR_DEVELOPERS)
	$(call install_editable,.[cuda])
	$(BIN)/pytest tests/gpu

test-lowest test-newest: test-%: | $(BIN)/uv
	.ci/versions $*

lint: $(FOR_DEVELOPERS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

compile: $(FOR_USERS)
	$(BIN)/python -m intershot.pipelines.engine.warm_up
	$(BIN)/python -m intershot._physics.compiling
	$(BIN)/python -m intershot._physics.search

benchmark: $(FOR_DEVELOPERS)
	$(BIN)/python benchmarks/kernel_speed.py baseline
	$(BIN)/python benchmarks/answer_speed.py quick

kafka: build/kafka/.fetched

build/kafka/.fetched: tests/support/kafka-pom.xml
	rm -rf $(@D)
	mvn --batch-mode --quiet --file $< -DoutputDirectory=$(CURDIR)/$(@D) \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
	touch $@

# Without micromamba, the tests of S3 use a minio on the PATH, or skip.
minio: $(if $(shell command -v micromamba),build/minio/bin/minio)

build/minio/bin/minio:
	rm -rf build/minio
	micromamba create --yes --quiet --prefix $(CURDIR)/build/minio \
		--override-channels --channel conda-forge minio-server

# It is made only once, since another interpreter would break an environment that exists.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Intershot needs Python 3.11 or newer. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)"; exit 1; }
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet uv$(if $(UV_VERSION),==$(UV_VERSION))

# Python compiles the modules that are used. Compiling all of them would take 180 MB more.
define install_editable
	$(if $(UV_VERSION),$(BIN)/python -m pip install --quiet uv==$(UV_VERSION))
	$(BIN)/python -m $(if $(UV_VERSION),uv )pip install --quiet --no-compile $(PIP_OPTIONS) \
		--constraint constraints.txt --editable '$1'
endef

$(FOR_USERS): pyproject.toml constraints.txt | $(BIN)/pip
	$(call install_editable,.)
	touch $@

$(FOR_DEVELOPERS): pyproject.toml constraints.txt | $(BIN)/pip
	$(call install_editable,.[dev])
	touch $@ $(FOR_USERS)
