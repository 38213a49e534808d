PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test gpu-check

demo: .venv/.installed
	$(BIN)/vitmae demo

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

gpu-check: .venv/.installed-dev
	$(BIN)/python -m benchmarks.gpu_check --out gpu-check.json

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml requirements.txt constraints.txt | $(BIN)/python
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: pyproject.toml requirements.txt constraints.txt | $(BIN)/python
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.installed
