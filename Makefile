PYTHON ?= python3
BIN := .venv/bin
FIRST_SEED ?= 1000
SEEDS ?= 50000
SQL_SEEDS ?= 10000
UV_INSTALL = $(BIN)/uv pip install --quiet --system-certs --python $(@D)
TEST_TOOLS := authlib avro flask flask-cors hypothesis moto psutil pytest pytest-timeout pytest-xdist trustme
LOWEST_TESTS ?= --numprocesses 3 tests/connectors tests/security tests/cluster/test_commands.py \
	tests/cluster/test_security.py tests/controller tests/dataflow tests/worker

.PHONY: demo test test-lowest soak lint docs protos bench

.venv/product: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable .
	touch $@

.venv/development: .venv/product requirements-frames.txt
	$(BIN)/pip install --quiet --no-deps --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/frames --requirement requirements-frames.txt
	touch $@

demo: .venv/product
	$(BIN)/tailrace run examples/hourly_takings.sql

test: .venv/development
	$(BIN)/pytest --numprocesses 3

# The oldest version of each dependency that pyproject.toml allows. Test tools fit in around them.
.venv/lowest/ready: pyproject.toml .venv/development
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python $(@D)
	$(UV_INSTALL) --resolution lowest-direct --all-extras --requirement pyproject.toml --editable .
	$(BIN)/uv pip freeze --quiet --python $(@D) --exclude-editable > $(@D)/versions.txt
	$(UV_INSTALL) --constraint $(@D)/versions.txt $(TEST_TOOLS)
	touch $@

test-lowest: .venv/lowest/ready
	.venv/lowest/bin/pytest $(LOWEST_TESTS)

soak: .venv/development
	PYTHONPATH=tests $(BIN)/python -m simulation $(FIRST_SEED) $(SEEDS)
	PYTHONPATH=tests $(BIN)/python -m sql $(FIRST_SEED) $(SQL_SEEDS)
	$(BIN)/pytest --numprocesses 3 -m soak
	THOROUGH_SQL=1 $(BIN)/pytest tests/sql/test_cases.py tests/sql/test_command.py

lint: .venv/development
	scripts/lint.sh

docs: .venv/development
	$(BIN)/python scripts/generate_option_tables.py

protos: .venv/development
	scripts/generate_protos.sh

console/node_modules: console/package-lock.json
	cd console && npm ci --ignore-scripts
	touch $@

.PHONY: console console-check
console: .venv/development console/node_modules
	cd console && npm run build

console-check: .venv/development console/node_modules
	cd console && npm run check

bench: .venv/development
	$(BIN)/python bench/run.py
	$(BIN)/python bench/live.py
	$(BIN)/python bench/scaling.py
	$(BIN)/python bench/limits.py
	$(BIN)/python bench/cluster.py
	$(BIN)/python bench/kafka.py
	$(BIN)/python bench/postgres.py
	$(BIN)/python bench/workflows.py
