# Each target sets up what it needs in .venv, from nothing but Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/pytest --numprocesses auto --dist worksteal

.PHONY: run test test-all llama windows lint format screenshots benchmarks sweep monkey pins

run: .venv/.run
	@$(BIN)/playground $(ARGS)

test: lint
	$(PYTEST) -m 'not (slow or models)' $(ARGS)

test-all: test
	$(PYTEST) -m 'slow or models' $(ARGS)

# Compiles llama.cpp, which takes minutes, so nothing else depends on it.
llama: | $(BIN)/pip
	$(INSTALL) -e '.[llama]'

windows: .venv/.dev
	$(BIN)/python -m scripts.windows_python

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

screenshots: .venv/.dev
	$(BIN)/python -m scripts.screenshots

benchmarks: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

sweep: .venv/.dev
	$(BIN)/python -m scripts.sweep_architectures $(ARGS)

pins: .venv/.dev
	{ head -n 1 constraints.txt; $(BIN)/python -m pip freeze --exclude-editable | sed 's/+[a-z0-9]*$$//'; } > .venv/pins
	mv .venv/pins constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("playground needs Python 3.11 or later. Name one like this: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --prefer-binary -e '.[transformers]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --prefer-binary -e '.[transformers,dev]'
	@touch $@ .venv/.run

SEEDS ?= 1-200
monkey: .venv/.dev
	MONKEY_SEEDS=$(SEEDS) $(BIN)/pytest tests/tui/monkey $(ARGS)
