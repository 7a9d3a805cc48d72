# `make demo` and `make test` do all their own set-up, in a virtual environment at $(VENV).
PYTHON ?= python3
VENV ?= .venv

# The Pythons that `make dist` builds wheels for, and that `make test-install` tries.
PYTHONS ?= $(PYTHON)

INSTALLED := $(VENV)/.lanewise-installed
IN_VENV := PATH="$(abspath $(VENV))/bin:$$PATH"

.PHONY: install install-vendors demo test test-clients test-vendors bench reference lint clean
.PHONY: dist test-install stress sanitize fuzz

install: $(VENV)/.with-dev

# Debian's venv leaves a Python with no pip behind where it fails.
$(VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
"Lanewise needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV) || { rm -f $(VENV)/bin/python*; exit 1; }

$(INSTALLED): pyproject.toml CMakeLists.txt src/lanewise/_contract.py \
		$(wildcard native/* native/*/*) | $(VENV)/bin/python
	@echo "Compiling and installing Lanewise, which takes a minute or two."
	$(VENV)/bin/python -m pip install --quiet --editable ".[cuda,examples]"
	touch $@

# The packages of an extra. To ask pip for the extra itself would compile everything again.
$(VENV)/.with-%: pyproject.toml | $(VENV)/bin/python
	@$(VENV)/bin/python -c 'import tomllib; project = tomllib.load(open("$<", "rb"))["project"]; \
print(*project["optional-dependencies"]["$*"], sep="\n")' > $@.txt
	$(VENV)/bin/python -m pip install --quiet --requirement $@.txt
	touch $@

$(VENV)/.with-dev: | $(INSTALLED)
$(VENV)/.with-bench $(VENV)/.with-clients: | $(VENV)/.with-dev

demo: $(INSTALLED)
	$(VENV)/bin/python examples/mandelbrot.py

test: install
	$(VENV)/bin/python -m pytest -n auto --maxprocesses 16 --dist worksteal

# `make test` skips these where PyTorch is missing. The import keeps a broken one from doing so here.
test-clients: $(VENV)/.with-clients
	$(VENV)/bin/python -c "import torch"
	$(VENV)/bin/python -m pytest tests/clients

# Each folder of tests/vendors is a rig: a vendor's real software, without the hardware. ALL=1 runs
# all of a rig's tests, and not a sample.
RIGS ?= level_zero aarch64 hip mlir

install-vendors: install
	set -e; for rig in $(RIGS); do $(IN_VENV) tests/vendors/$$rig/install; done

test-vendors: $(RIGS:%=rig-%)

rig-%: install-vendors
	$(IN_VENV) tests/vendors/$*/run $(if $(ALL),--all)

# For each device, and for each subject of the fuzzer.
STRESS_SECONDS ?= 180
FUZZ_SECONDS ?= 30

stress: install
	cd tests && $(IN_VENV) python -m stress --seconds $(STRESS_SECONDS)
	cd tests && $(IN_VENV) python -m stress.shared_cache

sanitize: install $(VENV)/.with-sanitize
	$(IN_VENV) PYTHON=python tests/sanitizers/run address
	$(IN_VENV) PYTHON=python tests/sanitizers/run thread

fuzz: install $(VENV)/.with-fuzz
	cd tests && $(IN_VENV) python -m fuzz --seconds $(FUZZ_SECONDS)

bench: $(VENV)/.with-bench
	$(VENV)/bin/python -m benchmarks --to build/benchmarks

# The Pythons are looked up before the environment's own goes first on PATH.
FOUND_PYTHONS = $(foreach each,$(PYTHONS),$(or $(shell command -v $(each)),$(each)))

dist: $(VENV)/.with-dist
	$(IN_VENV) scripts/dist $(FOUND_PYTHONS)

test-install: dist
	$(IN_VENV) tests/install/run $(FOUND_PYTHONS)

reference: install
	$(VENV)/bin/python scripts/reference.py > docs/api.md

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

clean:
	rm -rf .venv .vendors build dist .hypothesis .*_cache
