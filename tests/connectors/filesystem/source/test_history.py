"""A backfill reads files again: as they were read, or as they are now that they were mended."""

import gzip
import io
import json
import random
import uuid

import fastavro
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.connectors.file_reading import Run, event, file_source, replayed
from tailrace.connectors import REBUILD, NoRows, Runtime, Scope, Split, TailraceError
from tailrace.connectors.filesystem.source.tracking.position import Position

SYNC = b"0123456789abcdef"


def lines(values):
    return "".join(f'{{"v":{value}}}\n' for value in values).encode()


def parquet(values):
    pq.write_table(pa.table({"v": pa.array(values, pa.int64())}), file := io.BytesIO(), 4)
    return file.getvalue()


def avro(values):
    schema = {"type": "record", "name": "r", "fields": [{"name": "v", "type": "long"}]}
    writer = fastavro.write.Writer(file := io.BytesIO(), schema, sync_marker=SYNC)
    for place, value in enumerate(values, 1):
        writer.write({"v": value})
        if place % 5 == 0:
            writer.flush()
    writer.flush()
    return file.getvalue()


ENCODERS = {
    "a.json": lines,
    "a.json.gz": lambda values: gzip.compress(lines(values)),
    "indented.json": lambda values: "".join(
        json.dumps({"v": v}, indent=1) for v in values
    ).encode(),
    "a.csv": lambda values: "".join(f'"{v}","a\nb"\n' for v in ["v", *values]).encode(),
    "a.txt": lambda values: "".join(f"{value}\n" for value in values).encode(),
    "a.parquet": parquet,
    "a.avro": avro,
}


class Pipeline:
    """Each step has a new source, as after a restart."""

    def __init__(self, url, feeds_appends=False, **options):
        self.feeds_appends = feeds_appends
        self.url, self.options, self.run = str(url), options, Run()
        self.folder = f"memory://{uuid.uuid4().hex}"

    def source(self, backfill=None):
        kind = pa.string() if self.options.get("format") == "raw_string" else pa.int64()
        source = file_source(self.url, {"v": kind}, self.options)
        source.runtime = Runtime(
            "job",
            Scope("0", "0", 1),
            self.folder,
            backfill=backfill,
            feeds_appends=self.feeds_appends,
        )
        return source

    def start(self):
        self.run.discover(source := self.source())
        obsolete = source.obsolete(self.run.splits)
        self.run.splits = [split for split in self.run.splits if split.id not in obsolete]
        return source

    def read(self):
        self.run.drain(self.start())
        if self.options.get("watch") != "true":  # What follows a finished split takes a new run.
            self.run.drain(self.start())
        return self.values

    def rebuild(self, *arguments, **keywords):
        self.run, missing = replayed(self.source("b1"), self.run.splits, *arguments, **keywords)
        return missing

    @property
    def values(self):
        assert not self.run.bad
        return sorted(map(int, self.run.values))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in range(1, 25))]
)
@pytest.mark.parametrize("watch", ["true", "false"])
@pytest.mark.parametrize("name", ENCODERS)
def test_each_row_once_through_growth_mending_and_rebuilds(tmp_path, name, watch, seed):
    chance = random.Random(f"{seed}{name}{watch}")
    url = chance.choice([tmp_path / name, f"memory://{uuid.uuid4().hex}/{name}"])
    options = {"format": "raw_string"} if name == "a.txt" else {}
    size = chance.choice(["1MB", "300" if name == "a.parquet" else "70"])
    pipeline = Pipeline(url, watch=watch, split_size=size, **options)
    numbers = iter(range(1, 10**6))

    def some(count):
        return [next(numbers) + 10 ** chance.choice([3, 6, 12]) for _ in range(count)]

    def write():
        with fsspec.open(str(url), "wb") as file:
            file.write(ENCODERS[name](values))

    values = some(20)
    write()
    for _ in range(8):
        source, splits = pipeline.start(), pipeline.run.splits
        for place in chance.choices(range(len(splits)), k=3):
            if not splits[place].finished:
                pipeline.run.poll(source, place, chance.randint(1, 7))
        if chance.random() < 0.6:
            assert pipeline.read() == sorted(values)
        is_whole, before = all(s.finished for s in pipeline.run.splits), pipeline.values
        if is_mended := chance.random() < 0.5:
            place = chance.randrange(0, len(values), 5)
            values[place : place + chance.choice([5, 15])] = some(chance.choice([5, 10]))
        elif name != "a.parquet":
            values += some(chance.choice([5, 15]))
        write()
        if is_mended or chance.random() < 0.5:
            assert pipeline.rebuild(chance.choice([2, 100]), reopens=chance.random() < 0.5) == []
            if not is_mended:
                assert pipeline.values == before
            elif is_whole and name == "a.parquet":
                assert pipeline.values == sorted(values)
    assert pipeline.read() == sorted(values)


@pytest.mark.parametrize("watch", ["true", "false"])
@pytest.mark.parametrize("size", ["1MB", "20"])
def test_a_mended_file_that_was_read_to_its_end_gives_each_row_once(tmp_path, size, watch):
    path = tmp_path / "a.json"
    path.write_bytes(lines(range(6)))
    pipeline = Pipeline(path, watch=watch, split_size=size)
    pipeline.read()
    path.write_bytes(lines(mended := [-(10**15), -1, *range(1, 6)]))
    with pytest.raises(TailraceError, match=REBUILD):
        pipeline.read()
    assert (pipeline.rebuild(), pipeline.values) == ([], mended)
    assert pipeline.read() == mended


@pytest.mark.parametrize(
    ("mended", "replayed_count"),
    [
        ([1, 9, 2, 3], 4),
        ([1, 3], 2),
        ([1, 2, 9], 3),
        ([9, 2, 3, 4, 5], 3),
        ([1, 3, 4], None),
        ([1, 9, 2, 3, 4], None),
        ([1, 2, 9, 4], None),
    ],
)
@pytest.mark.parametrize("last_line_end", [b"\n", b""])
def test_an_append_only_sink_gets_just_the_new_rows_or_the_backfill_has_a_gap(
    tmp_path, mended, replayed_count, last_line_end
):
    path = tmp_path / "a.json"
    path.write_bytes(lines([1, 2, 3]).rstrip() + last_line_end)
    pipeline = Pipeline(path, feeds_appends=True)
    pipeline.read()
    path.write_bytes(lines(mended))
    gaps = pipeline.rebuild()
    if replayed_count is None:
        assert "could miss or repeat a row" in gaps[0]
    else:
        assert (gaps, pipeline.values) == ([], sorted(mended[:replayed_count]))
    assert pipeline.read() == sorted(mended)


def test_an_edit_to_a_file_whose_splits_were_read_in_part_is_a_gap(tmp_path):
    path = tmp_path / "a.json"
    path.write_bytes(lines(range(10)))
    pipeline = Pipeline(path, feeds_appends=True, split_size="30")
    pipeline.run.poll(pipeline.start(), 0, 100)
    path.write_bytes(lines(range(11)))
    assert not pipeline.rebuild()
    path.write_bytes(lines(range(1, 11)))
    assert "could miss or repeat a row" in pipeline.rebuild()[0]


def test_a_mended_file_that_was_read_in_part_stops_after_the_same_lines(tmp_path):
    path = tmp_path / "a.json"
    path.write_bytes(lines([-(10**17), 1, 2, 3, 4]))
    pipeline = Pipeline(path)
    pipeline.run.poll(pipeline.start(), 0, 2)
    path.write_bytes(lines(range(5)))
    assert (pipeline.rebuild(), pipeline.values, pipeline.read()) == ([], [0, 1], [0, 1, 2, 3, 4])


def test_a_watched_file_that_was_mended_to_fewer_splits_can_grow_again(tmp_path):
    path = tmp_path / "a.json"
    path.write_bytes(lines(range(100, 120)))
    pipeline = Pipeline(path, watch="true", split_size="40")
    pipeline.read()
    path.write_bytes(lines(range(3)))
    pipeline.rebuild()
    for count in (3, 8, 40):
        path.write_bytes(lines(range(count)))
        assert pipeline.read() == list(range(count))


def test_splits_of_release_0_1_do_not_overlap_in_a_file_that_grew_and_was_mended(tmp_path):
    path, pipeline = tmp_path / "a.json", Pipeline(tmp_path)
    for count in (3, 6):
        path.write_bytes(lines(range(count)))
        pipeline.run.resume(file_source(tmp_path, {"v": pa.int64()}))
    for place, split in enumerate(pipeline.run.splits):
        numbers = Position.of(split)[:7]
        old = Position(*numbers, started=True, drained=True, caught_up=True)
        pipeline.run.splits[place] = Split(split.id, old.to_bytes(), True)
    path.write_bytes(lines(mended := [-1000, *range(1, 6)]))
    assert (pipeline.rebuild(), pipeline.read()) == ([], mended)


def test_a_last_line_with_no_line_end_is_replayed_under_a_watch(tmp_path):
    (tmp_path / "a.json").write_bytes(lines([1, 2]).strip())
    pipeline = Pipeline(tmp_path)
    pipeline.read()
    pipeline.options["watch"] = "true"
    assert (pipeline.rebuild(), pipeline.values, pipeline.read()) == ([], [1, 2], [1, 2])


@pytest.mark.parametrize("watch", ["true", "false"])
@pytest.mark.parametrize("name", ["a.json", "a.parquet", "a.avro"])
def test_a_deleted_file_is_missing_and_the_pipeline_goes_on(tmp_path, name, watch):
    gone, kept = tmp_path / name, tmp_path / f"b{name}"
    gone.write_bytes(ENCODERS[name](range(100, 140)))
    kept.write_bytes(ENCODERS[name]([1]))
    pipeline = Pipeline(tmp_path, watch=watch, split_size="100")
    pipeline.run.poll(pipeline.start(), 0, 1)
    gone.unlink()
    with pytest.raises(TailraceError, match=rf"is gone.*{REBUILD}"):
        pipeline.read()
    for _ in range(2):
        assert (pipeline.rebuild(), pipeline.read()) == ([f"The file {gone} was deleted."], [1])


def test_a_file_that_is_deleted_between_two_ends_fails_the_backfill(tmp_path):
    path = tmp_path / "a.json"
    path.write_bytes(lines([1]))
    pipeline = Pipeline(tmp_path, watch="true", changed_files="reread")
    pipeline.read()
    source, end = pipeline.source("b1"), pipeline.run.splits[0]
    reader = source.open(Split(end.id, source.history_of(end).start), ["v"], [])
    reader.stop_at(end)
    assert (reader.poll(9).record_count, reader.poll(9)) == (1, NoRows.ENDED)
    path.write_bytes(lines([1, 2]))
    pipeline.read()
    path.unlink()
    reader.stop_at(pipeline.run.splits[0])
    with pytest.raises(TailraceError, match=rf"a\.json is gone.*{REBUILD}"):
        reader.poll(9)


@pytest.mark.parametrize("watch", ["true", "false"])
@pytest.mark.parametrize("size", ["1MB", "20"])
@pytest.mark.parametrize("pattern", ["app.json", "app.json*"])
def test_a_rotated_log_is_replayed_until_it_is_out_of_reach(tmp_path, pattern, size, watch):
    log, packed = tmp_path / "app.json", tmp_path / "app.json.1.gz"
    log.write_bytes(lines(range(7)))
    pipeline = Pipeline(tmp_path / pattern, watch=watch, split_size=size)
    pipeline.read()
    packed.write_bytes(gzip.compress(log.read_bytes()))
    log.write_bytes(lines(range(7, 15)))
    assert (pipeline.rebuild(2, reopens=True), pipeline.values) == ([], list(range(7)))
    assert pipeline.read() == list(range(15))
    assert (pipeline.rebuild(), pipeline.values) == ([], list(range(15)))
    packed.unlink()
    assert pipeline.rebuild() == [f"The file {log} was rotated, and is gone or has changed."]
    log.write_bytes(lines(range(7, 17)))
    assert pipeline.read() == list(range(7, 17))


def test_a_finished_log_whose_name_another_has_taken_is_not_taken_for_mended(tmp_path):
    log, old = tmp_path / "app.json", tmp_path / "app.json.1"
    log.write_bytes(lines([1, 2]))
    pipeline = Pipeline(log)
    pipeline.read()
    log.rename(old)
    log.write_bytes(lines([3, 4]))
    pipeline.read()
    old.unlink()
    assert (len(pipeline.rebuild()), pipeline.read()) == (1, [3, 4])


def test_a_renamed_file_is_replayed_unless_the_backfill_may_have_read_it_already(tmp_path):
    (tmp_path / "a.json").write_bytes(lines([1, 2]))
    pipeline = Pipeline(tmp_path)
    pipeline.read()
    replayed(pipeline.source("b0"), pipeline.run.splits)
    (tmp_path / "a.json").rename(tmp_path / "b.json")
    pipeline.read()
    with pytest.raises(TailraceError, match=r"renamed to .*b\.json during the backfill"):
        replayed(pipeline.source("b0"), pipeline.run.splits)
    for _ in range(2):
        assert (pipeline.rebuild(), pipeline.values, pipeline.read()) == ([], [1, 2], [1, 2])


def insertions(path, *values):
    path.write_text("".join(event("c", after={"v": value}) for value in values))


@pytest.mark.parametrize("watch", ["true", "false"])
def test_changes_are_replayed_in_order_from_the_files_as_they_are(tmp_path, watch):
    pipeline = Pipeline(tmp_path, format="debezium_json", watch=watch)
    for number in (1, 3, 5, 7):
        insertions(tmp_path / f"{number}.json", number * 10)
        pipeline.read()
    insertions(tmp_path / "1.json", 10, 11)
    insertions(tmp_path / "2.json", 20)
    (tmp_path / "5.json").unlink()
    insertions(tmp_path / "7.json", 7000, 71)
    insertions(tmp_path / "8.json", 80)
    with pytest.raises(TailraceError, match=REBUILD):
        pipeline.read()
    assert pipeline.rebuild(1, reopens=True) == [f"The file {tmp_path}/5.json was deleted."]
    assert pipeline.run.values == [10, 11, 20, 30, 7000, 71]
    assert pipeline.read() == [10, 11, 20, 30, 71, 80, 7000]


def test_the_later_runs_of_release_0_1_are_joined_in_one_split_of_changes(tmp_path):
    pipeline = Pipeline(tmp_path, format="debezium_json")
    for number in (1, 2):
        insertions(tmp_path / f"{number}.json", number)
        pipeline.run.resume(pipeline.source())
    later = pipeline.run.splits[1] = Split("changes-1", pipeline.run.splits[1].position, True)
    assert "has run once more" in pipeline.source("b0").history_of(later).missing
    assert (pipeline.read(), pipeline.rebuild(), pipeline.run.values) == ([1, 2], [], [1, 2])
