# Each target sets up the environment that it needs, in $(VENV).
PYTHON ?= python3
VENV ?= .venv
# Where a new environment gets torch from, such as PyTorch's index of builds without CUDA.
TORCH_INDEX ?=
BIN := $(VENV)/bin
SOURCES := analysis cli data inference models
# Python compiles only the modules that are used, and must be free to keep them.
unexport PYTHONDONTWRITEBYTECODE
CONSTRAINTS ?= constraints.txt
INSTALL := $(BIN)/python -m pip install --no-compile --constraint $(CONSTRAINTS)
# The strict editable install links file by file, so it is redone whenever the list of files changes.
FILES := $(shell (pwd; find $(SOURCES) -type f -not -name '*.pyc' | sort) | cksum | cut -d ' ' -f 1)
LINKED := $(VENV)/.linked-$(FILES)

.PHONY: demo dev test test-long test-arviz1 test-lowest lint check-wheel notebooks bench

demo: $(LINKED)
	$(BIN)/cobayes demo --out results/demo --force

dev: $(LINKED) $(VENV)/.dev

PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test: dev
	$(PYTEST) -m 'not long' $(ARGS)

test-long: dev
	$(PYTEST) -m long $(ARGS)

# ArviZ 1.x needs Python 3.12 or later, so it gets an environment of its own.
NEW_PYTHON ?= python3.12
test-arviz1:
	$(MAKE) test PYTHON=$(NEW_PYTHON) VENV=.venv-3.12 ARGS='$(ARGS)'

# The lowest versions that pyproject.toml declares, in an environment of their own.
test-lowest: build/lowest.txt
	$(MAKE) test CONSTRAINTS=$< VENV=.venv-lowest ARGS='$(ARGS)'

build/lowest.txt: pyproject.toml scripts/lowest_versions.py | $(BIN)/python
	mkdir -p build
	$(BIN)/python scripts/lowest_versions.py > $@

# Runs the notebooks, and stores their outputs in them.
notebooks: dev
	$(BIN)/jupyter execute --inplace notebooks/*.ipynb

# Speed and memory, beside the peers. ARGS= names parts.
bench: $(LINKED) $(VENV)/.bench
	$(BIN)/python benchmarks/speed.py $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(addprefix -p cobayes.,$(SOURCES))

check-wheel: dev
	$(BIN)/python scripts/check_wheel.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "cobayes needs Python 3.11 or later, which $(PYTHON) is not. Name another: make PYTHON=python3.12" >&2; exit 1; }
	@test -z "$$(ls -A $(VENV) 2>/dev/null)" || { echo "$(VENV) is there, but has no Python that works. Remove it, or set VENV=." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV) $(if $(TORCH_INDEX),&& $(INSTALL) --index-url '$(TORCH_INDEX)' --no-deps torch) \
	  || { rm -rf $(VENV); exit 1; }

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(INSTALL) --editable '.[$*]' --config-settings editable_mode=strict
	touch $@

$(LINKED): pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(INSTALL) --editable . --config-settings editable_mode=strict
	rm -f $(VENV)/.linked-*
	touch $@
