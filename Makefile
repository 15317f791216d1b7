PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lab test lint bench gpu

demo: .venv/core
	$(BIN)/gpuvision demo

lab: .venv/course
	$(BIN)/jupyter lab --notebook-dir=. notebooks/00-start-here.ipynb

test: .venv/dev
	$(BIN)/pytest -n 2 --dist loadscope

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/bench
	$(BIN)/python -m benchmarks

# Installs nothing, so it works with no network. For options: make gpu ARGS="ladder --out timings"
gpu:
	GPUVISION_CACHE=$${GPUVISION_CACHE:-.gpu-cache} $(PYTHON) -m benchmarks.gpu $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/course .venv/dev .venv/bench: .venv/%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
