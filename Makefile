PYTHON ?= python3
BIN := .venv/bin
# numba, which scanpy starts, would else raise the OpenMP limit for the tests that follow.
PYTEST := OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile
PLUGINS := $(patsubst %/pyproject.toml,%,$(wildcard plugins/*/pyproject.toml))

.PHONY: install demo test test-slow lint docs

install: .venv/installed

# constraints.txt fixes the torch that the figures in the docs were measured with.
.venv/installed: pyproject.toml constraints.txt $(PLUGINS:%=%/pyproject.toml)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dask,dev]' $(PLUGINS:%=-e ./%)
	touch $@

demo: install
	$(BIN)/mcr demo

test: install
	$(PYTEST) -m 'not slow'

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/build_api.py
