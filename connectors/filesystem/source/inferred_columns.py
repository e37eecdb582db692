"""Samples a table's files, to infer its columns or to check the ones that it declares."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa

from tailrace.connectors import TailraceError, UsageError
from tailrace.connectors.filesystem.listing import Status
from tailrace.connectors.filesystem.source.readers.avro import read_header
from tailrace.connectors.filesystem.source.readers.parquet import ParquetFile, is_being_written
from tailrace.connectors.filesystem.source.tracking.inputs import Inputs, Partition
from tailrace.connectors.filesystem.source.tracking.missing_columns import spread_over
from tailrace.connectors.formats.avro import block_reader
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.inference import (
    csv_names,
    infer_csv,
    infer_debezium,
    infer_json,
    json_sample,
    merge_schemas,
    text_type,
    united_fields,
)
from tailrace.connectors.formats.json import JsonDecoder, JsonLines
from tailrace.connectors.formats.layout import SAMPLE_BYTES
from tailrace.connectors.formats.sampling import INFERRED, SPARSE
from tailrace.connectors.formats.values import ParseOptions, fold, plain_type

SAMPLED_BYTES = 2 << 20
_SAMPLED_FILES = 8
_FILES_TRIED_FOR_VALUES = 32
_INFER = {"csv": infer_csv, "debezium_json": infer_debezium}

SampleT = TypeVar("SampleT")
Files = Sequence[tuple[str, Status]]


def infer_columns(inputs: Inputs, files: Mapping[str, Status]) -> pa.Schema:
    """Infer a table's columns from a sample of its files.

    The sample is the start of the first file with rows, of the next few if it is small, and a
    little of the others.
    """
    listed = list(files.items())
    format_name = inputs.format_of(listed[0][0])
    if format_name == "json":
        stored = merge_schemas([_infer_objects(inputs, listed)])
    else:
        schemas, others = _first_samples(inputs, listed, _infer_file)
        if format_name == "debezium_json":
            stored = merge_schemas(schemas)
        else:
            if inputs.options.csv_header:
                schemas += _other_schemas(inputs, others, schemas)
            stored = _united(schemas, may_differ=inputs.options.csv_header)
    return _with_partition_columns(stored, [inputs.partition(name) for name in files])


def check_declared_keys(inputs: Inputs, files: Mapping[str, Status]) -> None:
    """Raise if a sample of a table's JSON files has none of its columns."""
    listed = list(files.items())
    if not listed or inputs.format_of(listed[0][0]) != "json" or inputs.options.json_unstructured:
        return
    # The only columns that some tables take from their files are those of their folders.
    if inputs.folder_texts(listed[0][0]):
        return

    def samples() -> Iterator[pa.Array]:
        for length, chosen in (
            (SAMPLE_BYTES, spread_over(listed, inputs.files)),
            (SAMPLED_BYTES, listed[:_SAMPLED_FILES]),
        ):
            for name, status in chosen:
                with contextlib.suppress(TailraceError, FormatError):  # Its own reader reports it.
                    if objects := json_sample(*inputs.head(name, status, length), inputs.options):
                        yield objects
        yield from _last_objects(inputs, *listed[-1])

    with inputs.naming_format_errors(listed[0][0]):
        JsonDecoder(inputs.schema, inputs.options).mismatches.check_sample(samples())


def _with_partition_columns(schema: pa.Schema, partitions: Sequence[Partition]) -> pa.Schema:
    """Add a column for each key that all the files have in their folders, and not in themselves."""
    for key in partitions[0]:
        if fold(key) not in map(fold, schema.names) and all(key in each for each in partitions):
            texts = pa.array({each[key] for each in partitions} - {None, ""}, pa.string())
            kind = text_type(texts, ParseOptions()) if len(texts) else pa.string()
            schema = schema.append(pa.field(key, kind, metadata={INFERRED: b""}))
    return schema


def _first_samples(
    inputs: Inputs, files: Files, sample: Callable[[Inputs, str, Status], SampleT | None]
) -> tuple[list[SampleT], Files]:
    """The samples of the first files that have rows, and the files after those."""
    samples: list[SampleT] = []
    sampled_bytes, waiting = 0, iter(files)
    for name, status in waiting:
        with inputs.naming_format_errors(name):
            found = sample(inputs, name, status) if status.size else None
        if found is not None:
            samples.append(found)
            sampled_bytes += status.size
        if sampled_bytes >= SAMPLED_BYTES or len(samples) == _SAMPLED_FILES:
            break
    if not samples:
        raise UsageError(
            f"There are no rows in {inputs.files.url} to infer columns from. "
            "List the columns after the table's name."
        )
    return samples, list(waiting)


def _infer_objects(inputs: Inputs, files: Files) -> pa.Schema:
    samples, others = _first_samples(inputs, files, _first_objects)
    others = spread_over(others, inputs.files)
    for name, status in others:
        with contextlib.suppress(TailraceError, FormatError):  # Its own reader reports it.
            head, is_whole = inputs.head(name, status)
            objects = json_sample(head, is_whole, inputs.options)
            if objects is not None and len(objects):
                count = len(objects) * SAMPLED_BYTES // (len(others) * len(head))
                samples.append(objects[: max(count, 1)])
    samples += _last_objects(inputs, *files[-1])
    with inputs.naming_format_errors(files[0][0]):
        return infer_json(samples, inputs.options)


def _first_objects(inputs: Inputs, name: str, status: Status) -> pa.Array | None:
    return json_sample(*_head(inputs, name, status), inputs.options)


def _last_objects(inputs: Inputs, name: str, status: Status) -> Iterator[pa.Array]:
    """The last lines of a large file, which have the keys that were added while it grew."""
    content = inputs.content(name, status)
    if content.is_seekable and status.size > SAMPLE_BYTES:
        with contextlib.suppress(TailraceError, FormatError):
            if isinstance(layout := inputs.layout(content, status), JsonLines):
                tail = content.read(status.size - SAMPLE_BYTES, SAMPLE_BYTES)
                lines = bytes(layout.data_start) + tail.partition(layout.newline)[2]
                yield layout.sample(lines, inputs.is_final(content), inputs.options.json_root)


def _united(schemas: Sequence[pa.Schema], *, may_differ: bool) -> pa.Schema:
    """Merge the files' schemas.

    Files that share no column are not one table, and fail when read.
    """
    merged, shared = merge_schemas(schemas), frozenset.intersection(*map(_names, schemas))
    if not (shared and may_differ):
        return pa.schema([field for field in merged if fold(field.name) in _names(schemas[0])])
    return pa.schema(
        field
        if fold(field.name) in shared
        else field.with_metadata({**(field.metadata or {}), SPARSE: b""})
        for field in merged
    )


def _other_schemas(inputs: Inputs, files: Files, known: Sequence[pa.Schema]) -> list[pa.Schema]:
    """The schemas of these files that differ from the known ones.

    A CSV file's rows are sampled only if its header is new, or if it has a column of which no value
    has been seen.
    """
    seen, fields = list(known), united_fields(known)
    headers, tries_left = set(map(_names, known)), _FILES_TRIED_FOR_VALUES
    for name, status in spread_over(files, inputs.files)[::-1]:
        with contextlib.suppress(TailraceError, FormatError):  # Its own reader reports it.
            if inputs.format_of(name) == "csv":
                head, is_whole = inputs.head(name, status)
                names = csv_names(head, is_whole, inputs.options)
                if (header := frozenset(map(fold, names))) in headers:
                    empty = [fold(each.name) for each in fields if each.type == pa.null()]
                    if header.isdisjoint(empty) or not tries_left:
                        continue
                    tries_left -= 1
                schema = infer_csv(head, is_whole, inputs.options)
            else:
                schema = _infer_file(inputs, name, status) if status.size else None
            if schema is not None and schema not in seen:
                seen.append(schema)
                headers.add(_names(schema))
                fields = united_fields([fields, schema])
    return seen[len(known) :][::-1]


def _names(schema: pa.Schema) -> frozenset[str]:
    return frozenset(map(fold, schema.names))


def _infer_file(inputs: Inputs, name: str, status: Status) -> pa.Schema | None:
    options, format_name = inputs.options, inputs.format_of(name)
    if format_name == "parquet":
        if options.watch and is_being_written(inputs, name, status):
            return None
        stored = ParquetFile(inputs, name, status).schema
        return pa.schema(
            pa.field(field.name, plain_type(field.type, keeps_null=True), metadata={INFERRED: b""})
            for field in stored
        )
    if format_name == "avro":
        header = read_header(inputs, inputs.content(name, status))
        return header and block_reader(header.schema_text).inferred()
    return _INFER[format_name](*_head(inputs, name, status), options)


def _head(inputs: Inputs, name: str, status: Status) -> tuple[bytes, bool]:
    """The start of a text file, and whether that ends with the file's last record."""
    content = inputs.content(name, status)
    head = content.read(0, SAMPLED_BYTES)
    is_one_record = b"\n" not in head or inputs.options.json_root
    if len(head) == SAMPLED_BYTES and is_one_record:
        head = content.read(0, max(inputs.options.max_record_size + 1, SAMPLED_BYTES))
    return head, content.ends_at(len(head)) and inputs.is_final(content)
