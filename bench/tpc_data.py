"""Writes a TPC benchmark's tables and queries: `tpc_data.py SUITE-SCALE FOLDER`, as in `h-0.25`.

Each table is NAME.parquet, and each query qNUMBER.sql. The queries, and TPC-DS's rows, come from
DuckDB's extensions, which requirements-tpc.txt installs with the DuckDB that they need.
"""

import subprocess
import sys
from pathlib import Path

from workload import HERE, quote

sys.path.insert(0, str(PACKAGES := HERE.parent / ".venv" / "tpc"))

import duckdb


def main(suite: str, scale: str, folder: Path) -> None:
    folder.mkdir()
    extension = next(PACKAGES.rglob(f"tpc{suite}.duckdb_extension"), None)
    if extension is None:
        sys.exit(f"{PACKAGES} lacks the TPC queries. Run: make .venv/development")
    duckdb.sql(f"LOAD {quote(extension)}; SET enable_progress_bar = false")
    for number, text in duckdb.sql(f"FROM tpc{suite}_queries()").fetchall():
        (folder / f"q{number}.sql").write_text(text)
    if suite == "h":
        generator = Path(sys.executable).with_name("tpchgen-cli")
        flags = ["--scale-factor", scale, "--output-dir", folder, "--quiet"]
        subprocess.run([generator, "parquet", *flags], check=True)
    else:
        duckdb.execute(f"CALL dsdgen(sf = {float(scale)})")
        for (name,) in duckdb.sql("SHOW TABLES").fetchall():
            duckdb.sql(f"COPY {name} TO {quote(folder / f'{name}.parquet')}")


if __name__ == "__main__":
    main(*sys.argv[1].split("-"), Path(sys.argv[2]))
