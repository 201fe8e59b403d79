PYTHON ?= python3
# Name one to install with uv, which takes a fraction of pip's time.
UV_VERSION ?=
BIN := .venv/bin
INSTALLED := .venv/.installed
# Those that wait go first, while CI has other work for the cores. The short ones fill the end.
WAITING := stream_faults stream sender faults stream_protocol delta_stream watch
LONG := bench cli notebooks bounds_checks cuda kernels modes resume store reader
FIRST_TESTS := $(patsubst %,tests/test_%.py,$(WAITING) $(LONG))
TESTS := $(FIRST_TESTS) $(filter-out $(FIRST_TESTS),$(sort $(shell find tests -name 'test_*.py')))

.PHONY: demo test test-slurm test-facility kafka lint benchmark install compile

demo: $(INSTALLED)
	$(BIN)/submit-workflow demo

test: $(INSTALLED)
	@$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(TESTS)

test-slurm: $(INSTALLED)
	$(BIN)/pytest -m slurm tests/test_slurm.py

# In a network namespace with only loopback, since EPICS broadcasts wherever it can.
test-facility: $(INSTALLED) kafka
	unshare --net $(if $(filter 0,$(shell id -u)),,--map-root-user) \
		sh -c 'PATH=$$PATH:/usr/sbin ip link set lo up && exec $(BIN)/pytest -m facility tests/test_facility.py'

kafka: build/kafka/.fetched

build/kafka/.fetched: tests/kafka-pom.xml
	rm -rf $(@D)
	mvn --batch-mode --quiet --file $< -DoutputDirectory=$(CURDIR)/$(@D) \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
	touch $@

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	nice -n 19 $(BIN)/mypy

compile: $(INSTALLED)
	$(BIN)/python -m intershot.pipelines.engine.warm_up

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/kernel_speed.py
	$(BIN)/python benchmarks/pipeline_speed.py --turns 1

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Intershot needs Python 3.11 or newer. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)"; exit 1; }
	$(PYTHON) -m venv .venv
	$(if $(UV_VERSION),$(BIN)/python -m pip install --quiet uv==$(UV_VERSION))
	$(BIN)/python -m $(if $(UV_VERSION),uv )pip install --quiet $(PIP_OPTIONS) \
		--constraint constraints.txt --editable '.[dev]'
	touch $@
