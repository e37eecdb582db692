#!/usr/bin/env bash
# Has a commit run the script in tests/edits/earlier_release.py, and stores the folder that it leaves.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
commit=${1:-823e09b}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

mkdir "$scratch/source" "$scratch/work"
git archive "$commit" | tar -x -C "$scratch/source"
.venv/bin/pip install --quiet --no-deps --target "$scratch/installed" "$scratch/source"
PYTHONPATH=tests .venv/bin/python -m edits.earlier_release "$scratch/work"

cd "$scratch/work"
export PYTHONPATH=$scratch/installed FOLDER=$PWD
"$root/.venv/bin/python" -c 'import sys, tailrace.worker as w; assert sys.argv[1] in w.__file__' "$scratch"
"$root/.venv/bin/python" -m tailrace.cli run job.sql --keep-open --parallelism 2 --checkpoint-interval 1h
tar --owner=0 --group=0 --numeric-owner -cJf "$root/tests/edits/run_by_$commit.tar.xz" .
