import itertools
import json
from collections import Counter
from urllib.parse import unquote

import fastavro
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from support.connectors.file_writing import ROLLING, committed_files
from tailrace.connectors import Folder
from tailrace.connectors.testing import SINK_CHECKS, SinkRig
from tailrace.connectors.testing.sink_checks import survives_a_random_schedule

CHANGES = {"format": "debezium_json"}
BY_TEXT = {"partitioning.fields": "text"}
VARIANTS = {
    "plain": {"format": "json"},
    "keyed": CHANGES,
    "partitioned": {"format": "parquet", **BY_TEXT},
    "rolling": {"format": "parquet", **ROLLING},
    "compressed": {"format": "csv", "compression": "zstd", **ROLLING},
    "cut by size": {"format": "avro", "rolling_policy.file_size": "350"},
    "keyed in partitions": {**CHANGES, "partitioning.fields": "id", **ROLLING},
    "all at once": {"format": "json", "compression": "gzip", **BY_TEXT, **ROLLING},
}
# Each request to moto costs milliseconds, so by default S3 gets a few checks of each variant.
ON_S3 = {
    "plain": ("survives_crashes_around_commits_while_rescaling", "shares_its_destination"),
    "keyed": ("ignores_a_process_that_wakes_late",),
    "partitioned": ("never_passes_over_a_lost_ticket",),
    "rolling": ("commits_once_however_often_asked", "survives_crashes_before_the_commit_point"),
    "compressed": ("shows_rows_when_promised",),
}


def rows_of(folder, name):
    codec = {"gz": "gzip", "zst": "zstd"}.get(name.rpartition(".")[2])
    stream = pa.input_stream(pa.py_buffer(folder.read(name)), codec)
    if name.endswith(".parquet"):
        rows = pa.parquet.ParquetFile(stream).read().to_pylist()
    elif name.endswith(".avro"):
        rows = list(fastavro.reader(stream))
    elif ".csv" in name:
        parsing = pa.csv.ParseOptions(newlines_in_values=True)
        nulls = pa.csv.ConvertOptions(strings_can_be_null=True)
        rows = pa.csv.read_csv(stream, None, parsing, nulls).to_pylist()
    else:
        rows = list(map(json.loads, stream.read().splitlines()))
    if not name.startswith("text="):
        return rows
    text = name.partition("/")[0].removeprefix("text=")
    value = None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)
    return [row | {"text": value} for row in rows]


def table_after(events):
    rows = Counter()
    for event in events:
        for side, weight in (("before", -1), ("after", 1)):
            if event[side]:
                rows[tuple(event[side].items())] += weight
    assert min(rows.values(), default=0) >= 0
    return list(map(dict, rows.elements()))


def cases():
    for variant, check in itertools.product(VARIANTS, SINK_CHECKS):
        is_default = check.__name__ in ON_S3.get(variant, ())
        yield "local", variant, check
        yield pytest.param("s3", variant, check, marks=[] if is_default else pytest.mark.soak)
    yield "memory", "all at once", survives_a_random_schedule


@pytest.mark.parametrize(("url", "variant", "check"), list(cases()), indirect=["url"])
def test_the_contract(url, variant, check, tmp_path):
    is_keyed = variant.startswith("keyed")

    def read():
        rows = [row for name in committed_files(url) for row in rows_of(Folder(url), name)]
        return table_after(rows) if is_keyed else rows

    options = {"path": url, **VARIANTS[variant]}
    check(SinkRig("filesystem", options, tmp_path, read=read, keyed=is_keyed, patience=0))
