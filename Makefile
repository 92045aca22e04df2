PYTHON ?= python3
BIN := .venv/bin
ARCH ?= cpu

.PHONY: demo test lint bench

demo: .venv/examples.installed
	$(BIN)/snodes example mpm

test: .venv/dev.installed
	$(BIN)/pytest -q -n auto --maxprocesses 8

bench: .venv/bench.installed $(if $(filter cuda hip,$(ARCH)),.venv/$(ARCH).installed)
	$(BIN)/pytest -q benchmarks --bench-arch $(ARCH) --write-docs --benchmark-quiet

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs the project with one of its extras.
.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
