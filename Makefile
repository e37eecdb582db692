PYTHON ?= python3
BIN := .venv/bin
FIRST_SEED ?= 1000
SEEDS ?= 50000
SQL_SEEDS ?= 10000
BACKFILL_SEEDS ?= 5000
UV_INSTALL = $(BIN)/uv pip install --quiet --system-certs --python $(@D)
TEST_TOOLS := authlib avro flask flask-cors hypothesis moto psutil pytest pytest-timeout pytest-xdist trustme
# The server, the command and each extra, once.
LOWEST_TESTS ?= tests/e2e/cluster/test_rest.py tests/controller/store/test_migrations.py tests/dataflow \
	tests/worker/exchange/test_flight.py tests/e2e/security/test_shortages.py tests/compiler/test_stored_secrets.py \
	tests/e2e/scale_out/test_ray.py tests/e2e/scale_out/test_kubernetes.py::test_a_pipeline_is_exact_through_the_death_of_a_pod \
	$(addprefix tests/connectors/, filesystem/sink/test_contract.py formats/avro formats/protobuf \
	kafka/test_contract.py lake/test_contract.py mqtt/test_sink.py::test_the_contract \
	nats/test_sink.py::test_the_contract postgres_cdc/test_changes.py::test_the_contract \
	redis/test_sink.py::test_the_contract redis/test_lookup.py sql/test_contract.py \
	filesystem/source/test_parquet.py::test_on_s3 web/test_feeds.py web/test_http_requests.py)

.PHONY: demo test-quick test test-lowest soak lint docs protos results bench

.venv/product: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable .
	touch $@

.venv/development: .venv/product requirements-frames.txt requirements-tpc.txt
	$(BIN)/pip install --quiet --no-deps --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/frames --requirement requirements-frames.txt
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/tpc --requirement requirements-tpc.txt
	scripts/link_package.sh
	touch $@

demo: .venv/product
	$(BIN)/tailrace run examples/hourly_takings.sql

test-quick: .venv/development
	$(BIN)/pytest --quick --numprocesses 2

test: .venv/development
	$(BIN)/pytest --numprocesses 3

# The oldest version of each dependency that pyproject.toml allows. Test tools fit in around them.
.venv/lowest/ready: pyproject.toml .venv/development
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python $(@D)
	$(UV_INSTALL) --resolution lowest-direct --all-extras --requirement pyproject.toml --editable .
	$(BIN)/uv pip freeze --quiet --python $(@D) --exclude-editable > $(@D)/versions.txt
	$(UV_INSTALL) --constraint $(@D)/versions.txt $(TEST_TOOLS)
	$(@D)/bin/python scripts/check_lowest.py
	touch $@

# The test that is left out needs schemathesis.
test-lowest: .venv/lowest/ready
	.venv/lowest/bin/pytest -k 'not no_request_gives_a_server_error' $(LOWEST_TESTS)

soak: .venv/development
	PYTHONPATH=tests $(BIN)/python -m simulation $(FIRST_SEED) $(SEEDS)
	PYTHONPATH=tests $(BIN)/python -m sql $(FIRST_SEED) $(SQL_SEEDS)
	PYTHONPATH=tests $(BIN)/python -m sql --backfill $(FIRST_SEED) $(BACKFILL_SEEDS)
	$(BIN)/pytest --numprocesses 3 -m soak
	THOROUGH_SQL=1 $(BIN)/pytest tests/sql/test_cases.py tests/sql/test_command.py

lint: .venv/development
	scripts/lint.sh

docs: .venv/development
	$(BIN)/python scripts/generate_option_tables.py
	$(BIN)/python scripts/generate_command_reference.py

protos: .venv/development
	scripts/generate_protos.sh

results: .venv/development
	$(BIN)/python scripts/generate_results.py

console/node_modules: console/package-lock.json
	cd console && npm ci --ignore-scripts
	touch $@

.PHONY: console console-check
console: .venv/development console/node_modules
	cd console && npm run build

console-check: .venv/development console/node_modules
	cd console && npm run check

bench: .venv/development
	$(BIN)/python bench/wide.py
	$(BIN)/python bench/run.py --repeats 2
	$(BIN)/python bench/run.py --events 20000000 --warm-up 5000000 --repeats 1 --no-check --queries q0 q17
	PYTHONPATH=tests $(BIN)/python bench/changes.py
	$(BIN)/python bench/tpc.py
	$(BIN)/python bench/tpc.py --insert
	$(BIN)/python bench/tpc.py --suite ds
	$(BIN)/python bench/live.py
	$(BIN)/python bench/scaling.py
	$(BIN)/python bench/limits.py
	$(BIN)/python bench/cluster.py
	$(BIN)/python bench/backfill.py
	$(BIN)/python bench/kafka.py
	$(BIN)/python bench/workflows.py
