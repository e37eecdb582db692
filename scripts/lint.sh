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

scripts/link_package.sh
(
    cd .venv/package
    "$bin/mypy" --config-file "$root/pyproject.toml" --cache-dir "$root/.mypy_cache" -p tailrace
    "$bin/lint-imports" --no-logo --config "$root/pyproject.toml" --no-cache
)

mkdir "$scratch/protos"
scripts/generate_protos.sh "$scratch/protos"
for generated in "$scratch"/protos/*; do
    cmp "$generated" "protos/${generated##*/}" || { echo "Run 'make protos'." >&2; exit 1; }
done

"$bin/python" scripts/generate_results.py "$scratch/results.py"
cmp "$scratch/results.py" sdk/results.py || { echo "Run 'make results'." >&2; exit 1; }
