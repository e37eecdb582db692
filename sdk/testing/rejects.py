"""Rejects, expected and actual, as flat rows that can be compared."""

import contextlib
import json
from collections.abc import Collection, Mapping

import pyarrow as pa

from tailrace.dataflow.errors import UsageError
from tailrace.testing.doubles import Feed, Record
from tailrace.testing.errors import mistake, one_of
from tailrace.testing.values import Row, as_json, list_of, typed_rows

_KEYS = ("table", "reason", "row")
_REASONS = ("late", "bad_data")


def actual_reject(reject: Mapping[str, str], feeds: Mapping[str, Feed]) -> Row:
    """Flatten a stored reject. A computed row has no position, and is known only as JSON."""
    if reject["position"]:
        record = feeds[reject["table"].lower()].log[int(reject["position"].split()[-1]) - 1]
        assert isinstance(record, Record)
        row = record.stored
    else:
        row = json.loads(reject["row"])
    labels = {"table": reject["table"].lower(), "reason": reject["reason"]}
    return labels | _flat(row) | {"detail": reject["detail"]}


def expected_rejects(
    rejects: object, schemas: Mapping[str, pa.Schema], rejecting: Collection[str]
) -> list[Row]:
    """Check the rejects that a test expects, and return them as flat rows.

    A row that names no table takes its types from one of `rejecting` that has its columns.
    """
    found = []
    for written in list_of(rejects, "The rejects"):
        given = {one_of(key, _KEYS, "key", "A reject has"): written[key] for key in written}
        if "reason" not in given:
            raise mistake(f"A reject needs its reason: {' or '.join(_REASONS)}.", written)
        reject = {"reason": one_of(given["reason"], _REASONS, "reason")}
        row = given.get("row", {})
        if not isinstance(row, Mapping):
            raise mistake("A reject's row must be a mapping, such as {id: 1}.", row, written)
        if "table" in given:
            table = one_of(given["table"], schemas, "source table")
            reject, row = {"table": table} | reject, typed_rows([row], schemas[table], table)[0]
        else:
            row = _typed_by_any(row, {name: schemas[name] for name in rejecting})
        found.append(reject | _flat(row))
    return found


def _typed_by_any(row: Mapping[str, object], schemas: Mapping[str, pa.Schema]) -> Row:
    for table, schema in schemas.items():
        with contextlib.suppress(UsageError):
            return typed_rows([row], schema, table)[0]
    return dict(as_json(row))


def _flat(row: Row) -> Row:
    return {f"row.{name}": value for name, value in row.items()}
