"""The suite passes the simplest built-in connectors, and catches connectors that are wrong."""

import gzip
import itertools
import json
from dataclasses import replace

import pyarrow as pa
import pytest

from tailrace.connectors import (
    Chunk,
    Connector,
    Edits,
    History,
    NoRows,
    Options,
    Reader,
    Source,
    Split,
    StagedSink,
)
from tailrace.connectors.testing import (
    SCHEMA,
    SINK_CHECKS,
    SOURCE_CHECKS,
    Guarantee,
    SinkRig,
    SourceRig,
)

HISTORY_CHECKS = SOURCE_CHECKS[-3:]


@pytest.mark.parametrize("check", SOURCE_CHECKS)
@pytest.mark.parametrize("watch", ["true", "false"])
def test_the_file_source(check, watch, tmp_path):
    numbers = itertools.count()
    (tmp_path / "in").mkdir()

    def publish(rows):
        for part in (rows[::2], rows[1::2]):
            (tmp_path / "draft").write_text("".join(json.dumps(row) + "\n" for row in part))
            (tmp_path / "draft").rename(tmp_path / "in" / f"{next(numbers)}.json")

    check(SourceRig("filesystem", {"path": "in", "watch": watch}, tmp_path, publish=publish))


@pytest.mark.parametrize("check", HISTORY_CHECKS)
@pytest.mark.parametrize("watch", ["true", "false"])
@pytest.mark.parametrize("format", ["json", "debezium_json"])
def test_the_history_of_growing_files(check, format, watch, tmp_path):
    numbers = itertools.count()
    (tmp_path / "in").mkdir()

    def publish(rows):
        records = rows if format == "json" else [{"op": "c", "after": row} for row in rows]
        with (tmp_path / "in" / f"{next(numbers) // 2}.json.gz").open("ab") as file:
            file.write(gzip.compress("".join(json.dumps(r) + "\n" for r in records).encode()))

    options = {"path": "in", "watch": watch, "format": format}
    check(SourceRig("filesystem", options, tmp_path, publish=publish))
    assert not list(tmp_path.glob("checkpoints/*/backfill-*"))


@pytest.mark.parametrize("check", SOURCE_CHECKS)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("impulse", {"message_count": "40"}),
        ("nexmark", {"event_count": "60", "kind": "bid", "splits": "3"}),
    ],
)
def test_the_generators(check, name, options, tmp_path):
    check(SourceRig(name, options, tmp_path))


@pytest.mark.parametrize("check", SINK_CHECKS)
def test_stdout(check, tmp_path, capfd):
    printed = []

    def read():
        printed.extend(map(json.loads, capfd.readouterr().out.splitlines()))
        return printed

    check(SinkRig("stdout", {}, tmp_path, read=read, guarantee=Guarantee.AT_LEAST_ONCE))


def list_sink_rig(folder, bug):
    shown, marks = [], {}

    class ListSink(StagedSink):
        options_model = Options
        parcel_rows = 2

        def encode(self, batch):
            shown.extend(batch.to_pylist() if bug == "shows rows early" else [])
            return batch

        def publish(self, parcel, rows):
            owner, _, *rest, _, number = parcel.id.split("-")
            name = (owner, *rest, number) if bug == "marks without the lineage" else parcel.id
            if marks.setdefault(name, rows) is rows and bug != "shows rows early":
                shown.extend(rows.to_pylist())

        def commit(self, ticket):
            if bug == "keeps no marker":
                marks.clear()
                self.runtime.folder.delete = lambda name: None
            super().commit(ticket)

        def is_published(self, parcel):
            return parcel.id in marks or bug in (
                "trusts a lost ticket",
                "marks without the lineage",
            )

        def discard_staged(self, scope):
            super().discard_staged(scope)
            for other in folder.glob("checkpoints/*/*") if bug == "discards for others" else ():
                other.unlink()

    return SinkRig(Connector(sink=ListSink), {}, folder, read=lambda: shown, patience=0)


def list_source_rig(folder, bug):
    log = []

    class ListReader(Reader):
        def __init__(self, start, columns):
            self.next, self.columns = start, list(columns)

        def poll(self, max_records):
            rows = log[self.next :][: None if bug == "ignores the limit" else max_records]
            if not rows:
                return NoRows.CAUGHT_UP
            self.next += len(rows)
            batch = pa.RecordBatch.from_pylist(rows, SCHEMA).select(self.columns)
            return Chunk(batch, lambda records: (pa.array(records).cast(pa.string()),) * 2)

        def position(self):
            slips = {"saves what it fetched": len(log), "saves the last row": max(self.next - 1, 0)}
            return str(slips.get(bug, self.next)).encode()

    class ListSource(Source):
        options_model = Options
        bounded = False

        def splits(self, known):
            return [Split("log", b"0")] if not known or bug == "lists again" else []

        def open(self, split, columns, metadata):
            return ListReader(int(split.position), columns)

    patience = 0.2 if bug == "saves what it fetched" else 30
    return SourceRig(
        Connector(source=ListSource), {}, folder, publish=log.extend, patience=patience
    )


def history_rig(folder, bug, *, emits_edits):
    """A log whose readers need a subscription. As row edits, a replay reads all there is."""
    log, subscriptions = [], set()

    class LogReader(Reader):
        def __init__(self, position, columns, subscription):
            start, _, first_columns = position.decode().partition(" ")
            self.next, self.stop, self.subscription = int(start), None, subscription
            self.columns = list(columns)
            self.first_columns = first_columns or ",".join(columns) or "none"

        def stop_at(self, end):
            if self.stop is None or bug != "keeps its first end":
                self.stop = int(end.position.split()[0]) - (bug == "stops short")
            if (emits_edits or bug == "reads past the end") and bug != "stops short":
                self.stop = len(log)

        def poll(self, max_records):
            assert self.subscription in subscriptions
            rows = log[self.next : self.stop][:max_records]
            if not rows:
                at_stop = NoRows.DORMANT if bug == "goes dormant" else NoRows.ENDED
                return NoRows.CAUGHT_UP if self.stop is None else at_stop
            self.next += len(rows)
            ids = pa.array([b"%d" % row["id"] for row in rows])
            if bug == "replays only the old columns" and "text" not in self.first_columns:
                rows = [row | {"text": None} for row in rows]
            batch = pa.RecordBatch.from_pylist(rows, SCHEMA).select(self.columns)
            edits = Edits(pa.nulls(len(ids), pa.binary()), ids) if emits_edits else None
            return Chunk(batch, lambda records: (pa.array(records.astype(str)),) * 2, edits=edits)

        def position(self):
            slips = bug == "ends at what it fetched" and self.next == self.stop
            return f"{len(log) if slips else self.next} {self.first_columns}".encode()

    class LogSource(Source):
        options_model = Options
        bounded = False
        has_history = True

        def splits(self, known):
            if not known:
                subscriptions.add(None)
            return [] if known else [Split("log", b"0")]

        def history_of(self, split):
            start = b"1 " if bug == "skips a row" else b"0 "
            return History(start + split.position.partition(b" ")[2])

        def open(self, split, columns, metadata):
            subscriptions.update([self.runtime.backfill] if self.runtime.backfill else [])
            return LogReader(split.position, columns, self.runtime.backfill)

        def forget(self):
            subscriptions.discard(None if bug == "forgets too much" else self.runtime.backfill)

    LogSource.emits_edits = emits_edits
    patience = 0.2 if bug == "ends at what it fetched" else 30
    return SourceRig(Connector(source=LogSource), {}, folder, publish=log.extend, patience=patience)


def failed_checks(checks, new_rig):
    for check in checks:
        try:
            check(new_rig(check.__name__))
        except Exception:
            yield check.__name__


@pytest.mark.parametrize(
    ("bug", "caught_by"),
    [
        (None, None),
        ("shows rows early", "shows_rows_when_promised"),
        ("keeps no marker", "survives_crashes_around_commits_while_rescaling"),
        ("trusts a lost ticket", "never_passes_over_a_lost_ticket"),
        ("marks without the lineage", "starts_over_with_low_numbers"),
        ("discards for others", "shares_its_destination"),
    ],
)
def test_a_wrong_sink_is_caught(bug, caught_by, tmp_path):
    failed = failed_checks(SINK_CHECKS, lambda name: list_sink_rig(tmp_path / name, bug))
    assert caught_by in failed if bug else not list(failed)


@pytest.mark.parametrize(
    ("bug", "caught_by"),
    [
        (None, None),
        ("ignores the limit", "reads_every_row"),
        ("lists again", "survives_a_crash_before_any_checkpoint"),
        ("saves what it fetched", "goes_on_after_a_reader_is_closed"),
        ("saves the last row", "goes_on_after_a_reader_is_closed"),
    ],
)
def test_a_wrong_source_is_caught(bug, caught_by, tmp_path):
    failed = failed_checks(SOURCE_CHECKS, lambda name: list_source_rig(tmp_path / name, bug))
    assert caught_by in failed if bug else not list(failed)


@pytest.mark.parametrize(
    ("bug", "emits_edits", "caught_by"),
    [
        (None, False, None),
        (None, True, None),
        ("reads past the end", False, "replays_its_history_to_a_moving_end"),
        ("keeps its first end", False, "replays_its_history_to_a_moving_end"),
        ("ends at what it fetched", False, "replays_its_history_to_a_moving_end"),
        ("goes dormant", False, "replays_its_history_to_a_moving_end"),
        ("stops short", True, "replays_its_history_to_a_moving_end"),
        ("skips a row", True, "replays_its_history_to_a_moving_end"),
        ("forgets too much", False, "is_not_disturbed_by_a_cancelled_backfill"),
        ("replays only the old columns", False, "replays_columns_that_were_not_read"),
    ],
)
def test_wrong_history_is_caught(bug, emits_edits, caught_by, tmp_path):
    failed = failed_checks(
        HISTORY_CHECKS, lambda name: history_rig(tmp_path / name, bug, emits_edits=emits_edits)
    )
    assert caught_by in failed if bug else not list(failed)


def test_a_source_that_repeats_rows_passes_as_at_least_once(tmp_path):
    for check in SOURCE_CHECKS:
        rig = list_source_rig(tmp_path, "saves the last row")
        check(replace(rig, guarantee=Guarantee.AT_LEAST_ONCE))
