PYTHON ?= python3
SEEDS ?= 10000
BIN := .venv/bin

.PHONY: demo test check docs bench simulate

demo: .venv/.demo
	@$(BIN)/checkrein demo

# The tests start hundreds of processes, and without cached bytecode each would compile the package.
test: .venv/.dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict actors adapters docs/examples
	$(BIN)/lint-imports --no-cache

docs: .venv/.docs
	$(BIN)/zensical build --strict --clean

simulate: .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m simulator --seeds $(SEEDS) $(ARGS)

bench: .venv-bench/.peers
	.venv-bench/bin/python -m bench $(ARGS)

# The peers pin their libraries, so they get an environment of their own.
.venv-bench/.peers: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet 'pip>=25.1'
	.venv-bench/bin/pip install --quiet --editable '.[load,trio]' --group peers
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "checkrein needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.demo

.venv/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --group docs
	@touch $@
