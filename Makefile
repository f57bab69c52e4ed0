PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
STAMP := .venv/installed-$(PYTHON_VERSION)

# Expanded only when .venv must be built. Debian packages ensurepip separately from Python.
FOUND_VERSION = $(shell $(PYTHON) -c 'import ensurepip, sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
PYTHON_ERROR = Install Python $(PYTHON_VERSION) with its venv module, or set PYTHON=/path/to/python$(PYTHON_VERSION)

.PHONY: install demo test docs lint benchmark

install: $(STAMP)

# --clear discards a .venv that belongs to another Python version.
$(STAMP): pyproject.toml constraints.txt
	$(if $(filter $(PYTHON_VERSION),$(FOUND_VERSION)),,$(error $(PYTHON_ERROR)))
	$(PYTHON) -m venv $(if $(realpath $(BIN)/python$(PYTHON_VERSION)),,--clear) .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python -m jobs.demo demo

test: install
	$(BIN)/pytest

docs: install
	$(BIN)/python docs/generate_reference.py

benchmark: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
