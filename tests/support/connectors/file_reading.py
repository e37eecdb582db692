"""Drives a filesystem source as the engine does."""

import json
from dataclasses import dataclass, field

import pyarrow as pa

from tailrace.connectors import NoRows, Split, Table
from tailrace.connectors.api.registry import parse_options
from tailrace.connectors.filesystem.source.source import FileSource


def file_source(path, columns=None, options=None, primary_key=(), **more_options):
    """A source with these columns, or else with inferred ones."""
    written = {"path": str(path), **(options or {}), **more_options}

    def build(schema):
        table = Table("t", schema, "/", primary_key)
        return FileSource(parse_options(FileSource.options_model, written), table)

    return build(pa.schema(columns.items()) if columns else build(pa.schema([])).infer_schema())


def event(op, before=None, after=None, **more):
    """One line of Debezium JSON."""
    return json.dumps({"before": before, "after": after, "op": op, **more}) + "\n"


def change_source(path, columns=None, primary_key=(), **options):
    return file_source(path, columns, options, primary_key, format="debezium_json")


@dataclass
class Run:
    """What has been read so far, and the splits that a checkpoint would hold."""

    rows: list = field(default_factory=list)
    bad: list = field(default_factory=list)
    """Position, raw text and reason."""
    splits: list | None = None

    def discover(self, source):
        self.splits = [*(self.splits or []), *source.splits(self.splits)]
        return self

    def poll(self, source, place, max_records=65_536, columns=None, metadata=()):
        """Open a split, poll it once and close it."""
        split = self.splits[place]
        names = source.table.schema.names if columns is None else columns
        reader = source.open(split, names, metadata)
        chunk = reader.poll(max_records)
        assert isinstance(chunk, NoRows) or 0 < chunk.record_count <= max_records
        self.take(chunk)
        self.splits[place] = Split(split.id, reader.position(), chunk is NoRows.ENDED)
        reader.close()
        return chunk

    def take(self, chunk):
        if not isinstance(chunk, NoRows):
            chunk.batch.validate(full=True)
            self.rows += [tuple(row.values()) for row in chunk.batch.to_pylist()]
            if chunk.problems:
                texts = (*chunk.describe(chunk.problems.records), chunk.problems.details)
                self.bad += zip(*(text.to_pylist() for text in texts), strict=True)

    def drain(self, source, *arguments, **keywords):
        for place in range(len(self.splits)):
            while not self.splits[place].finished:
                if isinstance(self.poll(source, place, *arguments, **keywords), NoRows):
                    break
        return self

    def resume(self, source, *arguments, **keywords):
        return self.discover(source).drain(source, *arguments, **keywords)

    @property
    def values(self):
        return [row[0] for row in self.rows]

    @property
    def bad_lines(self):
        return [int(position.rpartition(" ")[2]) for position, _, _ in self.bad]


def replayed(source, ends, max_records=65_536, metadata=(), *, reopens=False):
    """A backfill to these ends, as a run that the pipeline can go on with, and what it misses."""
    run, missing = Run(splits=[]), set()
    for end in ends:
        history = source.history_of(end)
        missing.add(history.missing)
        position, reader, chunk = history.start or end.position, None, None
        while history.start is not None and chunk is not NoRows.ENDED:
            if reader is None or reopens:
                reader = source.open(Split(end.id, position), source.table.schema.names, metadata)
                reader.stop_at(end)
            chunk, position = reader.poll(max_records), reader.position()
            assert chunk not in (NoRows.CAUGHT_UP, NoRows.DORMANT)
            run.take(chunk)
        run.splits.append(Split(end.id, position, end.finished))
    return run, sorted(missing - {None})


def read_all(source, *arguments, **keywords):
    return Run().resume(source, *arguments, **keywords)
