#!/usr/bin/env bash
# Links the source folders into one package, .venv/package/tailrace, as installing lays them out.
# Editors, mypy and import-linter resolve imports there.
set -euo pipefail
cd "$(dirname "$0")/.."
package=.venv/package/tailrace

rm -rf "$package"
mkdir -p "$package"
for path in sdk/* cli compiler connectors controller dataflow protos worker workflows; do
    [ "$path" = sdk/__pycache__ ] || ln -s "../../../$path" "$package/"
done
