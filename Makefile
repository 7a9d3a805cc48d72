# `make demo` and `make test` do all their own set-up, in a virtual environment at $(VENV).
PYTHON ?= python3
VENV ?= .venv

INSTALLED := $(VENV)/.lanewise-installed

.PHONY: install demo test bench lint clean

install: $(INSTALLED)

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml CMakeLists.txt $(wildcard native/*) | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[cuda,dev]"
	touch $@

demo: install
	$(VENV)/bin/python examples/mandelbrot.py

test: install
	$(VENV)/bin/python -m pytest

bench: install
	$(VENV)/bin/python -m benchmarks

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

clean:
	rm -rf .venv build .hypothesis .*_cache
