PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
TEST_PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: run test lint test-outside bench reference lock

run: .venv/installed
	@command -v talaria >/dev/null || echo "For the talaria command in another shell: . $(CURDIR)/$(BIN)/activate"
	$(BIN)/talaria gateway run

test: .venv/installed-for-tests
	PATH="$(TEST_PATH)" $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/installed-for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-outside: .venv/installed-for-tests
	$(PIP) gguf huggingface-hub
	PATH="$(TEST_PATH)" $(BIN)/pytest -m outside

bench: .venv/installed-for-tests
	PATH="$(TEST_PATH)" $(BIN)/python -m tests.benchmarks

reference: .venv/installed-for-tests
	$(BIN)/python -m gateway.reference

# Needs uv. The exports hold versions and hashes, and no registry's address.
lock:
	uv export --quiet --no-header --no-annotate --no-emit-project --no-dev -o requirements.lock
	uv export --quiet --no-header --no-annotate --no-emit-project --all-extras -o tests/requirements.lock

.venv/installed: requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) --require-hashes --no-deps -r requirements.lock
	$(PIP) --no-deps --editable .
	touch $@

.venv/installed-for-tests: .venv/installed tests/requirements.lock
	$(PIP) --require-hashes --no-deps -r tests/requirements.lock
	touch $@
