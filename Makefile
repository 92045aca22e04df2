PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/examples.installed
	$(BIN)/snodes example mpm

test: .venv/dev.installed
	$(BIN)/pytest -q -n auto --maxprocesses 8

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
