#!/usr/bin/env bash
# Writes the Python code for protos/*.proto into the folder given, protos/ by default.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
protoc=(.venv/bin/python -m grpc_tools.protoc -Itailrace/protos=protos)
"${protoc[@]}" --python_out="$scratch" --pyi_out="$scratch" protos/*.proto
"${protoc[@]}" --grpc_python_out="$scratch" protos/{control,stages,workflow_tables}.proto
cp "$scratch"/tailrace/protos/* "${1:-protos}"
