PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-slurm gpu-check lint bench

install: $(INSTALLED)

$(INSTALLED): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --prefer-binary --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/mmext demo

test: install
	$(BIN)/pytest

test-slurm: install
	$(BIN)/pytest -m slurm

gpu-check: install
	$(BIN)/python -m benchmarks.gpu_check

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/python -m benchmarks.step --best
	$(BIN)/python -m benchmarks.step --amp
	$(BIN)/python -m benchmarks.step --test --best
	$(BIN)/python -m benchmarks.step --test --amp
	for name in depthwise masks scoring labels reading leaderboard views loader_memory; do \
		$(BIN)/python -m benchmarks.$$name || exit; \
	done
