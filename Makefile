PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve test lint generate bench stress check-deploy test-lowest test-gpu bench-gpu

serve: .venv/.run
	$(BIN)/tensorwire serve $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.bench
	$(BIN)/python benchmarks/run.py $(ARGS)

test-gpu: .venv/.gpu
	$(BIN)/python -c 'from tensorwire_service.engine.remote.gpu.worker import check_for_gpu; check_for_gpu()'
	ON_GPU=hardware $(BIN)/pytest tests/kernels/test_cuda.py tests/ops tests/engine $(ARGS)

bench-gpu: .venv/.gpu .venv/.bench
	$(BIN)/python benchmarks/gpu.py

stress: .venv/.dev
	FUZZ_SCALE=25 $(BIN)/pytest tests/frontends/http/test_fuzzing.py
	EXAMPLES=20000 $(BIN)/pytest tests/engine/test_text_against_numpy.py
	$(BIN)/python benchmarks/stress.py $(ARGS)

check-deploy: .venv/.dev
	$(BIN)/pytest deploy/checks $(ARGS)

# The lowest versions that pyproject.toml allows, on the tests that lean on libraries most.
# The dev extra would not do, since its tools need later ones.
LOWEST := build/lowest
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) tools/lowest_versions.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/constraints.txt --editable . \
		duckdb hypothesis pandas polars pytest safetensors 'tritonclient[http]' trustme
	NUMBA_CACHE_DIR=$(LOWEST)/kernels $(LOWEST)/bin/pytest -k 'not (fuzzing or gpu or typing)' \
		$(or $(ARGS),tests/formats tests/frontends tests/sdk tests/store)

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

.venv/.gpu: .venv/.dev
	$(BIN)/pip install --quiet --editable '.[dev,gpu]'
	touch $@

.venv/.bench: .venv/.dev
	$(BIN)/pip install --quiet --editable '.[dev,bench]'
	touch $@
