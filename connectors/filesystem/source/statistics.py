"""What a table's files say of their rows without being read: about how many, and their bounds."""

from collections import defaultdict
from datetime import date

import pyarrow as pa

from tailrace.connectors import Statistics
from tailrace.connectors.filesystem.source.readers.parquet import ParquetFile
from tailrace.connectors.filesystem.source.tracking.inputs import Inputs

_SAMPLED_FILES, _SAMPLED_BYTES = 4, 1 << 16
_BYTES_PER_UNKNOWN_RECORD = 50


def statistics_of(inputs: Inputs) -> Statistics:
    """Estimate from a few files, which include the first and the last."""
    files = [(name, status) for name, status in inputs.files.list().items() if status.size]
    places = {n * (len(files) - 1) // (_SAMPLED_FILES - 1) for n in range(_SAMPLED_FILES)}
    row_count, size = 0.0, 0
    extremes: defaultdict[str, list[int]] = defaultdict(list)
    for name, status in (files[place] for place in places if files):
        size += status.size
        if inputs.format_of(name) == "parquet":
            file = ParquetFile(inputs, name, status)
            row_count += file.first_row_from(None)
            for column, bound in _whole_bounds(file, inputs.schema):
                extremes[column].append(bound)
        elif inputs.format_of(name) == "avro":
            row_count += status.size / _BYTES_PER_UNKNOWN_RECORD
        else:
            head, is_whole = inputs.head(name, status, _SAMPLED_BYTES)
            row_count += head.count(b"\n") * (1 if is_whole else max(status.size / len(head), 1))
    if not size:
        return Statistics()
    spans = {column: max(bounds) - min(bounds) + 1 for column, bounds in extremes.items()}
    return Statistics(round(row_count * sum(status.size for _, status in files) / size), spans)


def _whole_bounds(file: ParquetFile, schema: pa.Schema) -> list[tuple[str, int]]:
    """The bounds of the integer and date columns in the first and last row groups."""
    return [
        (column.name, bound.toordinal() if isinstance(bound, date) else bound)
        for column in schema
        if pa.types.is_integer(column.type) or pa.types.is_date(column.type)
        for number in {0, len(file.group_starts) - 1}
        if len(file.group_starts)
        for bound in file.bounds(number, column) or ()
        if bound is not None
    ]
