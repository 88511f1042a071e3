PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-all lint gpu-check

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/mmtlab demo

test: install
	$(BIN)/python -m pytest -n 2 --dist worksteal -m 'not slow'

test-all: install
	$(BIN)/python -m pytest -n 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# With PYTHON=..., it takes that Python as it is and installs nothing. For its options: make gpu-check ARGS=--help
ifeq ($(origin PYTHON),file)
GPU_PYTHON := $(BIN)/python
gpu-check: install
else
GPU_PYTHON := $(PYTHON)
endif
gpu-check:
	PYTHONPATH="$(CURDIR)/platform$${PYTHONPATH:+:$$PYTHONPATH}" $(GPU_PYTHON) benchmarks/gpu_check.py $(ARGS)
