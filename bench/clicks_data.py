"""`python clicks_data.py COUNT FOLDER` writes seeded page views as nested JSON lines.

Keys are UUIDs and URLs. One URL has three views in ten, and one click in fifty is sent twice.
"""

import sys
from pathlib import Path

import duckdb

from workload import quote

EVENTS_PER_SECOND = 10_000
FILE_COUNT = 2

ROWS = f"""
SELECT md5('click' || number)::UUID AS id,
       TIMESTAMP '2025-01-01' + to_milliseconds(number * 1000 // {EVENTS_PER_SECOND}) AS date_time,
       {{
           'id': md5('visitor' || visitor)::UUID,
           'country': ['BR', 'DE', 'IN', 'JP', 'NG', 'US'][1 + visitor % 6]
       }} AS visitor,
       {{
           'url': 'https://shop.example.com/' || CASE WHEN chance % 10 < 3 THEN 'offers/today'
                  ELSE 'products/' || md5('page' || chance // 10 % 50000)[:12] || '?ref=search' END,
           'timing': {{'load_ms': chance // 1000 % 3000, 'size_bytes': chance // 100000 % 2000000}}
       }} AS page
FROM (
    SELECT number, md5_number_lower(number::TEXT) // 2 AS chance,
           (number // 20 + chance // 7 % 5000)::BIGINT AS visitor
    FROM (
        SELECT CASE WHEN range % 100 < 98 THEN range ELSE range - {FILE_COUNT} END AS number
        FROM range($file, $count, {FILE_COUNT})
    )
)
"""


def main(count: str, folder: str) -> None:
    (Path(folder) / "click").mkdir(parents=True)
    for file in range(FILE_COUNT):
        rows = ROWS.replace("$file", str(file)).replace("$count", str(int(count)))
        duckdb.sql(f"COPY ({rows}) TO {quote(Path(folder, 'click', f'{file}.json'))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
