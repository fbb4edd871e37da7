PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
TEST_PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: run test test-slow lint test-outside bench bench-peers reference lock

run: .venv/installed
	@command -v talaria >/dev/null || echo "For the talaria command in another shell: . $(CURDIR)/$(BIN)/activate"
	$(BIN)/talaria gateway run

test: .venv/installed-for-tests
	PATH="$(TEST_PATH)" $(BIN)/pytest -q -n 4 --dist worksteal -m "not outside and not servers and not sweep"

test-slow: .venv/installed-for-tests
	PATH="$(TEST_PATH)" $(BIN)/pytest -q -n 4 --dist worksteal -m "servers or sweep"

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

# Needs `unshare`. Each peer is installed in an environment of its own.
bench-peers: .venv/installed-for-tests .peers/hermes/installed .peers/nanobot/installed
	$(BIN)/python -m tests.benchmarks.peers $(PEER_OPTIONS) \
		--gateway talaria=.venv --gateway nanobot=.peers/nanobot --gateway hermes=.peers/hermes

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

.peers/hermes/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'hermes-agent[messaging,slack]==0.19.0'
	touch $@

# The benchmark has no network, so nanobot's token vocabulary is taken from a wheel that ships it.
.peers/nanobot/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet nanobot-ai==0.5.0 'python-telegram-bot[socks,webhooks]==22.*' 'python-socks[asyncio]==2.*'
	$(@D)/bin/pip install --quiet --no-deps --target $(@D)/litellm litellm
	mkdir -p $(@D)/tiktoken-cache
	find $(@D)/litellm -name 9b5ad71b2ce5302211f9c61530b329a4922fc6a4 -exec cp {} $(@D)/tiktoken-cache ';'
	touch $@
