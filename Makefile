PYTHON ?= python3
BIN := .venv/bin
# uv takes a fraction of pip's time. It leaves bytecode to the first import, unless Python is told never to write any.
bytecode = $(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode)
install = $(BIN)/uv pip install --quiet --python .venv $(bytecode) --editable $(1)

pytest = OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses logical --maxprocesses 4 --dist loadfile $(PYTEST_FLAGS)

.PHONY: demo test test-all lint

demo: .venv/installed
	$(BIN)/tare run --model gpt2 --task demo --shots 1,4 --precision 7 --out runs/demo

test: .venv/installed-dev
	$(pytest) -m 'not slow'

test-all: test
	$(pytest) -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

.venv/installed: setup.py
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tare needs Python 3.11 or newer: make PYTHON=python3.12 ...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(call install,.)
	$(BIN)/python -m compileall -q gpt calib data experiments
	touch $@

.venv/installed-dev: .venv/installed
	$(call install,'.[dev]')
	touch $@
