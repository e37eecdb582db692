"""Writes the wide benchmark's tables as Parquet files: `wide_data.py COUNT FOLDER`.

`events` has COUNT rows, a millisecond apart, in two files. Its keys are spread evenly: `few` and
`label` have 300 values, `many` has one for every 10 rows, `entity` one for every 4, and `name`
nearly as many. `users` has a row for each value of `many`, and `rates` has versions of `few`.
"""

import sys
from pathlib import Path

import duckdb

from workload import quote

START = "TIMESTAMP '2026-01-01'"


def main(count: int, folder: Path) -> None:
    duckdb.sql("CREATE MACRO pick(i, salt, bound) AS (hash(i * 16 + salt) % bound)::BIGINT")
    user_count = max(count // 10, 1)
    events = f"""
        SELECT i AS id, {START} + to_milliseconds(i) AS ts,
               pick(i, 1, 300) AS few, pick(i, 2, {user_count}) AS many,
               pick(i, 3, {max(count // 4, 1)}) AS entity,
               'label-' || pick(i, 4, 300) AS label,
               'visitor-' || hash(pick(i, 5, {max(count * 9 // 40, 1)})) % 10000000000 AS name,
               (pick(i, 6, 1000000) / 100)::DECIMAL(12, 2) AS amount,
               pick(i, 7, 1000000000000000) / 1e12 AS value,
               pick(i, 8, 1000)::INT AS quantity, pick(i, 9, 10) > 2 AS is_paid,
               list_transform(range(pick(i, 10, 4)), lambda n: 'tag-' || pick(n, i, 50)) AS tags
        FROM range({count}) AS numbers (i)
    """
    users = f"""
        SELECT i AS id, 'user-' || i AS name, 'country-' || pick(i, 1, 50) AS country
        FROM range({user_count}) AS numbers (i)
    """
    rates = f"""
        SELECT {START} + to_milliseconds(i * 100) AS ts, i % 300 AS few,
               pick(i, 1, 1000) / 100 AS rate
        FROM range({max(count // 100, 1)}) AS numbers (i)
    """
    files = {
        "events/0": f"{events} WHERE i % 2 = 0",
        "events/1": f"{events} WHERE i % 2 = 1",
        "users/0": users,
        "rates/0": rates,
    }
    for name, rows in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        duckdb.sql(f"COPY ({rows}) TO {quote(folder / f'{name}.parquet')}")


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
