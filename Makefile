PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.PHONY: repro setup test lint benchmark

repro: setup
	@test -e .git || "$(BIN)/dvc" config --local core.no_scm true
	"$(BIN)/dvc" repro

setup: $(VENV)/installed
	@"$(BIN)/radioloom" doctor --install

test: setup
	"$(BIN)/pytest" -n 2 --dist loadfile

lint: $(VENV)/installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

benchmark: setup
	"$(BIN)/python" benchmarks/beam_maps.py
	"$(BIN)/python" benchmarks/spectrum.py

$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "radioloom needs Python 3.11 or newer. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --constraint constraints.txt --editable ".[dev]"
	@touch "$@"
