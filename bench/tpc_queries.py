"""The queries of TPC-H and TPC-DS, and the tables that they read."""

import re
from pathlib import Path

from workload import generated, quote


def folder_of(suite: str, thousandths: int) -> Path:
    """The files of the suite `h` or `ds` at a scale."""
    return generated("tpc", f"{suite}-{thousandths / 1000}")


def queries_in(folder: Path) -> dict[int, str]:
    texts = {int(path.stem[1:]): path.read_text() for path in folder.glob("q*.sql")}
    return {number: texts[number].strip().rstrip(";") for number in sorted(texts)}


def files_of(sql: str, folder: Path) -> list[Path]:
    """Those of the tables that a query names."""
    words = set(re.findall(r"\w+", sql.lower()))
    return [path for path in sorted(folder.glob("*.parquet")) if path.stem in words]


def definitions(sql: str, folder: Path) -> str:
    return "".join(
        f"CREATE TABLE {path.stem} WITH (connector = 'filesystem', path = {quote(path)});\n"
        for path in files_of(sql, folder)
    )
