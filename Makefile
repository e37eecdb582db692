PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint protos bench

.venv/product: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable .
	touch $@

.venv/development: .venv/product
	$(BIN)/pip install --quiet --no-deps --requirement requirements-dev.txt
	touch $@

demo: .venv/product
	$(BIN)/tailrace run examples/hourly_takings.sql

test: .venv/development
	$(BIN)/pytest --numprocesses 2

lint: .venv/development
	scripts/lint.sh

protos: .venv/development
	scripts/generate_protos.sh

bench: .venv/product
	$(BIN)/python bench/run.py
	$(BIN)/python bench/cluster.py
