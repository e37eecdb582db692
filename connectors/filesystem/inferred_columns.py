"""The columns of a table of files that declares none."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from tailrace.connectors import TailraceError, UsageError
from tailrace.connectors.filesystem.avro_reader import read_header
from tailrace.connectors.filesystem.inputs import Inputs
from tailrace.connectors.filesystem.parquet_reader import ParquetFile, is_being_written
from tailrace.connectors.filesystem.partitions import with_partition_columns
from tailrace.connectors.filesystem.status import Status
from tailrace.connectors.formats.avro.container import block_reader
from tailrace.connectors.formats.inference import (
    csv_names,
    infer_csv,
    infer_debezium,
    infer_json,
    merge_schemas,
)
from tailrace.connectors.formats.layout import SAMPLE_BYTES
from tailrace.connectors.formats.parquet_decoder import plain_type
from tailrace.connectors.formats.values.columns import fold
from tailrace.connectors.formats.values.faults import SPARSE

_SAMPLED_BYTES = 2 << 20
_SAMPLED_FILES = 8
_HEADERS_READ = {True: 1000, False: 50}
"""By whether the files are local."""
_INFER = {"csv": infer_csv, "json": infer_json, "debezium_json": infer_debezium}


def infer_columns(inputs: Inputs, files: Mapping[str, Status]) -> pa.Schema:
    """From the start of the first file with rows, of the next few if it is small, and of any
    other whose header differs."""
    schemas: list[pa.Schema] = []
    sampled_bytes = 0
    waiting = iter(files.items())
    for name, status in waiting:
        if (schema := _infer_file(inputs, name, status)) is not None:
            schemas.append(schema)
            sampled_bytes += status.size
        if sampled_bytes >= _SAMPLED_BYTES or len(schemas) == _SAMPLED_FILES:
            break
    if not schemas:
        raise UsageError(
            f"There are no rows in {inputs.files.url} to infer columns from. "
            "List the columns after the table's name."
        )
    if inputs.format_of(name) in ("json", "debezium_json"):
        stored = merge_schemas(schemas)
    else:
        if inputs.options.csv_header:
            schemas += _with_other_headers(inputs, list(waiting), schemas)
        stored = _united(schemas, may_differ=inputs.options.csv_header)
    return with_partition_columns(stored, [inputs.partition(name) for name in files])


def _united(schemas: Sequence[pa.Schema], *, may_differ: bool) -> pa.Schema:
    """Files that share no column are not one table: reading them names what one lacks."""
    merged, shared = merge_schemas(schemas), frozenset.intersection(*map(_names, schemas))
    if not (shared and may_differ):
        return pa.schema([field for field in merged if fold(field.name) in _names(schemas[0])])
    return pa.schema(
        field
        if fold(field.name) in shared
        else field.with_metadata({**(field.metadata or {}), SPARSE: b""})
        for field in merged
    )


def _with_other_headers(
    inputs: Inputs, files: Sequence[tuple[str, Status]], known: Sequence[pa.Schema]
) -> Iterator[pa.Schema]:
    """Of many files, some at even steps back from the last."""
    seen = set(map(_names, known))
    step = len(files) // _HEADERS_READ[inputs.files.is_local] + 1
    for name, status in files[::-step][::-1]:
        # A file's faults are for its reader to report.
        with contextlib.suppress(TailraceError):
            if inputs.format_of(name) == "csv":
                head = inputs.content(name, status).read(0, SAMPLE_BYTES)
                header = csv_names(head, len(head) < SAMPLE_BYTES, inputs.options)
                if frozenset(map(fold, header)) in seen:
                    continue
            schema = _infer_file(inputs, name, status)
            if schema is not None and _names(schema) not in seen:
                seen.add(_names(schema))
                yield schema


def _names(schema: pa.Schema) -> frozenset[str]:
    return frozenset(map(fold, schema.names))


def _infer_file(inputs: Inputs, name: str, status: Status) -> pa.Schema | None:
    if not status.size:
        return None
    options, format_name = inputs.options, inputs.format_of(name)
    with inputs.naming_faults(name):
        if format_name == "parquet":
            if options.watch and is_being_written(inputs, name, status):
                return None
            stored = ParquetFile(inputs, name, status).schema
            return pa.schema([(field.name, plain_type(field.type)) for field in stored])
        content = inputs.content(name, status)
        if format_name == "avro":
            header = read_header(inputs, content)
            return header and block_reader(header.schema_text).inferred()
        head = content.read(0, _SAMPLED_BYTES)
        if len(head) == _SAMPLED_BYTES and b"\n" not in head:
            head = content.read(0, max(options.max_record_size, _SAMPLED_BYTES))
        final = content.ends_at(len(head)) and inputs.is_final(content)
        return _INFER[format_name](head, final, options)
