PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-slurm lint benchmark install compile

demo: $(INSTALLED)
	$(BIN)/submit-workflow demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-slurm: $(INSTALLED)
	$(BIN)/pytest -m slurm

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

compile: $(INSTALLED)
	$(BIN)/python -m intershot.pipelines.warm_up

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/kernel_speed.py
	$(BIN)/python benchmarks/whole_shot.py --chunks 50

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Intershot needs Python 3.11 or newer. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(PIP_OPTIONS) --constraint constraints.txt --editable '.[dev]'
	touch $@
