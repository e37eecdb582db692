#!/usr/bin/env bash
# Style, types, the direction of imports, and whether the generated code is current.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
bin=$root/.venv/bin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$bin/ruff" check .
"$bin/ruff" format --check .

# mypy and import-linter need the folders in their installed shape, as one package.
cp -r sdk "$scratch/tailrace"
cp -r cli compiler connectors controller dataflow protos worker workflows "$scratch/tailrace"
(
    cd "$scratch"
    "$bin/mypy" --config-file "$root/pyproject.toml" --cache-dir "$root/.mypy_cache" -p tailrace
    "$bin/lint-imports" --config "$root/pyproject.toml" --no-cache
)

mkdir "$scratch/protos"
scripts/generate_protos.sh "$scratch/protos"
for generated in "$scratch"/protos/*; do
    cmp "$generated" "protos/${generated##*/}" || { echo "Run 'make protos'." >&2; exit 1; }
done

"$bin/python" scripts/generate_results.py "$scratch/results.py"
cmp "$scratch/results.py" sdk/results.py || { echo "Run 'make results'." >&2; exit 1; }
