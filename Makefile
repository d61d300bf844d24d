PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve test lint generate check-deploy

serve: .venv/.run
	$(BIN)/tensorwire serve $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-deploy: .venv/.dev
	$(BIN)/pytest deploy/checks $(ARGS)

generate: .venv/.dev
	$(BIN)/python tools/generate.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.run
