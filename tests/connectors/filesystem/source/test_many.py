"""Many small files: decoded together, listed cheaply, left dormant, and forgotten once deleted."""

import glob
import os
import random
import shutil
import time
from collections import Counter
from types import SimpleNamespace

import fastavro
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.connectors.file_reading import Run, change_source, event, file_source, read_all
from tailrace.connectors import NoRows, Runtime, Scope, TailraceError
from tailrace.connectors.filesystem import files as file_sets
from tailrace.connectors.filesystem import listing as listings
from tailrace.connectors.filesystem.files import FileSet
from tailrace.connectors.filesystem.source import known_files
from tailrace.connectors.filesystem.source.readers import changes as change_reader
from tailrace.connectors.filesystem.source.tracking import dormancy, inputs
from tailrace.connectors.formats.csv import grammar
from tailrace.connectors.formats.csv.layout import csv_layout
from tailrace.connectors.formats.errors import FormatError

V = {"v": pa.int64()}
HOUR = 3600


class Clock:
    """The connector's time, which only a test moves on. It has no file times to wait for."""

    def __init__(self):
        self.elapsed = 0.0
        self._start = time.time()

    def monotonic(self):
        return 1000 + self.elapsed

    def time(self):
        return self._start + self.elapsed

    def time_ns(self):
        return 0


@pytest.fixture
def clock(monkeypatch):
    fake = Clock()
    for module in (listings, dormancy, known_files, change_reader):
        monkeypatch.setattr(module, "time", fake)
    return fake


@pytest.fixture
def calls(monkeypatch):
    """Counts the connector's calls of `stat` and `listdir`."""
    counts = Counter()

    def counted(function):
        def call(path):
            counts[function.__name__] += 1
            return function(path)

        return call

    counting = SimpleNamespace(**vars(os) | {f.__name__: counted(f) for f in (os.stat, os.listdir)})
    for module in (file_sets, listings, dormancy):
        monkeypatch.setattr(module, "os", counting)
    return counts


def touch_folder(folder):
    """Give it times of its own, as if the clock had ticked since it last changed."""
    os.utime(folder, ns=(0, random.getrandbits(60)))


def put(path, content='{"v":1}\n'):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(content)
    touch_folder(path.parent)
    return path


def remove(path):
    path.unlink()
    touch_folder(path.parent)


def decoded_together(source, columns=None, metadata=()):
    """One chunk for all the files, as the engine makes it after their readers have closed."""
    names, parts = source.table.schema.names if columns is None else columns, []
    for split in source.splits(None):
        reader = source.open(split, names, metadata)
        while not isinstance(fetched := reader.fetch(2), NoRows):
            parts.append(fetched)
        reader.close()
    assert all(each.decode == parts[0].decode for each in parts)
    chunk = parts[0].decode([each.part for each in parts])
    assert (len(chunk.part_counts), sum(chunk.part_counts)) == (len(parts), chunk.record_count)
    return chunk


def write_parquet(path, **columns):
    pq.write_table(pa.table(columns), path)


def write_avro(path, kind, values):
    schema = {"type": "record", "name": "r", "fields": [{"name": "v", "type": kind}]}
    with path.open("wb") as file:
        fastavro.writer(file, schema, [{"v": value} for value in values])


WRITERS = {
    "json": [
        lambda path: path.write_text('{"v":1}\n\n\n\n{"v":"x"}\n{"v":2,"day":9}'),
        lambda path: path.write_text('[{"v":3},\n{"v":"y"}, {"v":4}]'),
        lambda path: path.write_text('{"v":5}\n{"v":"' + "long" * 99 + '"}\nbroken\n{"v":6}\n'),
    ],
    "csv": [
        lambda path: path.write_text("v,w\n1,a\n\n\n\nx,b\n2,c"),
        lambda path: path.write_text('day;v\n9;3\n;y\n;"4,0"\n'),
        lambda path: path.write_text('v,w\n5,"a\nb"\n7,"open\n"1,234",c\n6,d'),
    ],
    "parquet": [
        lambda path: write_parquet(path, v=["1", "x", "2"]),
        lambda path: write_parquet(path, day=[9, None, None], V=[3.0, 3.5, 4.0]),
        lambda path: write_parquet(path, v=pa.array(["5", "y", "6"]).dictionary_encode()),
    ],
    "avro": [
        lambda path: write_avro(path, "string", ["1", "x", "2"]),
        lambda path: write_avro(path, "double", [3.0, 3.5, 4.0]),
        lambda path: write_avro(path, "string", ["5", "y", "6"]),
    ],
}


@pytest.mark.parametrize("columns", [None, []])
@pytest.mark.parametrize("extension", WRITERS)
def test_files_decoded_together_give_what_each_gives_alone(tmp_path, extension, columns):
    for number, write in enumerate(WRITERS[extension] * 2):
        (tmp_path / f"day={number}").mkdir()
        write(tmp_path / f"day={number}/{number}.{extension}")

    def source():
        return file_source(tmp_path, V | {"day": pa.int64()}, max_record_size="300")

    alone = read_all(source(), 2, columns, ["file.name"])
    chunk = decoded_together(source(), columns, ["file.name"])
    assert [tuple(row.values()) for row in chunk.batch.to_pylist()] == alone.rows
    assert len(decoded_together(source(), columns).batch) == len(alone.rows)
    bad = chunk.problems.records if chunk.problems else np.empty(0, np.int64)
    places, texts = (each.to_pylist() for each in chunk.describe(bad))
    details = chunk.problems.details.to_pylist() if chunk.problems else []
    assert list(zip(places, texts, details, strict=True)) == alone.bad
    if columns is None:
        assert alone.values == [1, 2, 3, 4, 5, 6] * 2
        assert alone.rows[-1] == (6, 5, f"5.{extension}")
        assert len({place.split()[0] for place in places}) == 6


def test_the_fault_of_one_file_among_many_names_it(tmp_path):
    for day in ("1", "monday", "3"):
        put(tmp_path / f"day={day}/a.json")
    with pytest.raises(TailraceError, match=r"folder of .*day=monday/a\.json"):
        decoded_together(file_source(tmp_path, V | {"day": pa.int64()}))


@pytest.mark.slow
def test_a_small_csv_file_is_understood_as_a_large_one_is(monkeypatch):
    numbers = ["1", "1.5", "1,5", "1.234", "0.234", "1,234.5", "1.234,5", " 2.5 ", "-9.0", "", "é"]
    dates = ["03/04/2024", "24/03/2024", " 3.24.2024 10:00", "2024-03-04", "13-13-2024", "", "a\nb"]
    schema = pa.schema({"n": pa.float64(), "d": pa.date32()})
    choose, cases = random.Random(1).choice, []
    for _ in range(400):
        mark, end = choose([",", ";", ", ", "\t"]), choose(["\n", "\r\n"])
        rows = [
            mark.join(choose(["{}", '"{}"', '"{}"']).format(choose(c)) for c in (numbers, dates))
            for _ in range(choose([0, 1, 1, 2, 3]))
        ]
        head = (end.join([f"n{mark}d", *rows]) + choose(["", end, end, '"'])).encode()
        options = file_source("a.csv", V, choose([{}, {"csv.null_values": "-9.0"}])).options
        cases.append((head, choose([True, False]), options))

    def understood():
        for head, final, options in cases:
            try:
                layout = csv_layout(head, final, schema, options)
            except FormatError as error:
                yield str(error)
            else:
                ends = layout and layout.record_ends(head[layout.data_start :], final).tolist()
                yield layout and (layout.kind, ends)

    quick = list(understood())
    monkeypatch.setattr(grammar, "FEW_BYTES", -1)
    assert quick == list(understood())
    assert len({each[0][1] for each in quick if isinstance(each, tuple)}) >= 7


@pytest.mark.parametrize(
    "pattern", ["*", "**", "*.json", "*/*.json", "**/1.json", "?/**/b", "*/b/*", "[ab]/**/?.json"]
)
def test_a_listing_kept_up_to_date_agrees_with_glob(tmp_path, clock, monkeypatch, pattern):
    for name in ("FEW_ENTRIES", "SWEPT_PER_SECOND"):  # Leave it all to the folders' times.
        monkeypatch.setattr(listings, name, 0)
    listing, choose, before = (
        FileSet(f"{tmp_path}/{pattern}").listing(),
        random.Random(2).choice,
        set(),
    )
    for _ in range(150):
        folder = tmp_path.joinpath(*(choose(["a", "b", "_c"]) for _ in range(choose(range(4)))))
        if folder != tmp_path and not choose(range(5)):
            shutil.rmtree(folder, ignore_errors=True)
        elif (path := folder / choose(["1.json", "2.json", "3.csv"])).exists():
            path.unlink()
        else:
            put(path)
        for each in (folder, *folder.parents):
            if each.is_relative_to(tmp_path) and each.exists():
                touch_folder(each)
        matches = [
            tmp_path / name for name in glob.glob(pattern, root_dir=tmp_path, recursive=True)
        ]
        paths = {path for each in matches for path in (each, *each.rglob("*")) if path.is_file()}
        expected = {n for path in paths if "_" not in (n := str(path.relative_to(tmp_path)))}
        clock.elapsed += 1
        assert listing.refresh() >= expected ^ before
        assert set(listing.files) == (before := expected)


class Watch:
    """One attempt of a watch, with a lister and a reading instance."""

    def __init__(self, tmp_path, path=None, run=None, columns=V, **options):
        self.path = path or tmp_path / "in"
        options = {"watch": "true", **options}
        self.lister, self.source = (file_source(self.path, columns, options) for _ in range(2))
        self.lister.runtime = Runtime("job", Scope("0", "0", 1), str(tmp_path / "own"))
        self.run = run or Run()
        self.known = self.run.splits and list(self.run.splits)

    def look(self):
        """The ids of the new splits, and of the obsolete ones."""
        new = self.lister.splits(self.known)
        obsolete = self.lister.obsolete(known := [*(self.known or []), *new])
        self.known = [split for split in known if split.id not in obsolete]
        self.run.splits = [s for s in [*(self.run.splits or []), *new] if s.id not in obsolete]
        return [split.id for split in new], list(obsolete)

    def read(self):
        self.look()
        return self.run.drain(self.source).values

    def poll(self, place):
        return self.run.poll(self.source, place)

    def awakened(self):
        return list(self.source.awakened(self.run.splits))


def test_a_quiet_tree_costs_a_stat_for_each_folder(tmp_path, clock, calls, monkeypatch):
    monkeypatch.setattr(listings, "SWEPT_PER_SECOND", 0)
    for number in range(1500):
        put(tmp_path / f"in/day={number % 10}/{number}.json")
    watch = Watch(tmp_path)
    assert len(watch.look()[0]) == 1500
    calls.clear()
    clock.elapsed += 1
    assert (watch.look(), calls) == (([], []), {"stat": 11})
    put(tmp_path / "in/day=3/new.json")
    calls.clear()
    clock.elapsed += 1
    assert (watch.look(), calls) == ((["day=3/new.json#0"], []), {"stat": 13, "listdir": 1})


def test_what_a_folder_does_not_show_is_still_noticed_among_many_files(tmp_path, clock):
    folder = put(tmp_path / "in/_hidden").parent
    for number in range(1500):
        write_parquet(folder / f"{number}.parquet", v=[number])
    content = (folder / "7.parquet").read_bytes()
    (folder / "slow.parquet").write_bytes(content[:20])
    (folder / "link.parquet").symlink_to(tmp_path / "target")
    watch = Watch(tmp_path)
    assert len(watch.look()[0]) == 1500
    (folder / "slow.parquet").write_bytes(content)
    assert watch.look() == (["slow.parquet#0"], [])
    (tmp_path / "target").write_bytes(content)
    clock.elapsed += 5
    assert watch.look() == (["link.parquet#0"], [])
    write_parquet(folder / "7.parquet", v=[1, 2, 3])
    clock.elapsed += 5
    with pytest.raises(TailraceError, match=r"7\.parquet has changed"):
        watch.look()


def test_a_quiet_folder_of_changes_is_not_listed(tmp_path, clock, calls, monkeypatch):
    monkeypatch.setattr(listings, "SWEPT_PER_SECOND", 0)
    for number in range(1500):
        put(tmp_path / f"{number}.json", event("c", after={"v": number}) if number > 1497 else "")
    last = put(tmp_path / "1500.json", "")
    source = change_source(tmp_path, V, watch="true")
    reader = source.open(*source.splits(None), ["v"], [])
    assert [reader.poll(9).record_count, reader.poll(9).record_count] == [1, 1]
    calls.clear()
    clock.elapsed += 1
    assert (reader.poll(9), calls["listdir"]) == (NoRows.CAUGHT_UP, 0)
    last.write_text(event("c", after={"v": 1500}))
    clock.elapsed += 1
    assert reader.poll(9).batch["v"].to_pylist() == [1500]


def test_a_quiet_file_lies_dormant_until_it_grows_and_a_log_stays_awake(tmp_path, clock, calls):
    log, _ = put(tmp_path / "in/a.json"), put(tmp_path / "in/b.json")
    watch = Watch(tmp_path)
    assert (watch.read(), watch.poll(0)) == ([1, 1], NoRows.CAUGHT_UP)
    clock.elapsed += 60
    assert (watch.poll(0), watch.poll(1), watch.awakened()) == (NoRows.DORMANT, NoRows.DORMANT, [])
    calls.clear()
    assert (watch.awakened(), calls) == ([], {"stat": 2})
    put(log, '{"v":2}\n')
    assert watch.awakened() == watch.awakened() == ["a.json#0"]
    assert watch.poll(0).caught_up
    clock.elapsed += 60
    assert (watch.poll(0), watch.run.values) == (NoRows.CAUGHT_UP, [1, 1, 2])
    clock.elapsed += HOUR
    assert (watch.poll(0), watch.awakened()) == (NoRows.DORMANT, [])


def test_deleted_files_cost_one_stat_until_one_comes_back(tmp_path, clock, calls):
    paths = [put(tmp_path / f"in/{number}.json") for number in range(20)]
    watch = Watch(tmp_path)
    watch.read()
    for path in paths:
        remove(path)
    assert (watch.poll(3), watch.awakened()) == (NoRows.DORMANT, [])
    calls.clear()
    assert (watch.awakened(), calls) == ([], {"stat": 1})
    put(paths[3], '{"v":1}\n{"v":2}\n')
    assert (watch.awakened(), watch.read()) == (["3.json#0"], [1] * 20 + [2])


def test_an_object_store_keeps_polling_all_but_deleted_files(tmp_path, clock):
    filesystem, folder = fsspec.url_to_fs(url := f"memory://{tmp_path}/in")
    filesystem.pipe_file(f"{folder}/a.json", b'{"v":1}\n')
    watch = Watch(tmp_path, url)
    clock.elapsed += HOUR
    assert (watch.read(), watch.poll(0)) == ([1], NoRows.CAUGHT_UP)
    assert watch.source.polls_block and not Watch(tmp_path).source.polls_block
    filesystem.rm(f"{folder}/a.json")
    later = Watch(tmp_path, url, watch.run)
    assert (later.poll(0), later.awakened(), later.look()) == (NoRows.DORMANT, [], ([], []))
    clock.elapsed += 25 * HOUR
    assert later.look() == (["forgotten-files"], ["a.json#0"])


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("options", [{}, {"watch": "false"}])
def test_a_deleted_file_is_forgotten_after_a_day_away(tmp_path, clock, options, restarts):
    path = put(tmp_path / "in/a.json")
    watch = Watch(tmp_path, **options)

    def obsolete_after(hours):
        nonlocal watch
        clock.elapsed += hours * HOUR
        if restarts or options:
            watch = Watch(tmp_path, run=watch.run, **options)
        return watch.look()[1]

    watch.read()
    remove(path)
    assert obsolete_after(0) == obsolete_after(20) == []
    put(path)
    assert (obsolete_after(1), watch.read()) == ([], [1])
    remove(path)
    assert obsolete_after(0) == obsolete_after(20) == []
    assert (obsolete_after(5), obsolete_after(1)) == (["a.json#0"], [])
    (forgotten,) = watch.known
    assert f"The first was {path}, on 20" in watch.lister.history_of(forgotten).missing
    put(path, '{"v":2}\n')
    assert watch.read() == [1, 2]


def test_nothing_is_forgotten_while_the_root_is_missing(tmp_path, clock):
    folder = put(tmp_path / "in/a.json").parent
    watch = Watch(tmp_path, forget_deleted_after="1h")
    watch.read()
    folder.rename(tmp_path / "away")
    for _ in range(3):
        assert watch.look() == ([], [])
        clock.elapsed += 2 * HOUR
    folder.mkdir()
    assert watch.look() == watch.look() == ([], [])
    (tmp_path / "away").replace(folder)
    clock.elapsed += 2 * HOUR
    assert (watch.look(), watch.read()) == (([], []), [1])


@pytest.mark.parametrize("edit", ["in place", "shifted"])
def test_a_large_growing_file_is_seldom_read_again_but_an_edit_is_found(
    tmp_path, clock, monkeypatch, edit
):
    monkeypatch.setattr(inputs, "time", clock)
    path = put(tmp_path / "in/a.json", "".join(f'{{"v":{n}}}\n' for n in range(100_000)))
    watch, real_read, lengths = Watch(tmp_path), FileSet.read, []

    def slow_read(files, name, offset, length):
        clock.elapsed += length / 1e9
        lengths.append(length)
        return real_read(files, name, offset, length)

    watch.read()
    monkeypatch.setattr(FileSet, "read", slow_read)
    for _ in range(20):
        put(path)
        watch.poll(0)
    assert len(watch.run.rows) == 100_020
    assert sum(lengths) < 4 * path.stat().st_size
    new = '{"v":7}\n' if edit == "in place" else '{"v":77}\n'
    path.write_text(path.read_text().replace('{"v":5}\n', new) + '{"v":1}\n')
    if edit == "in place":
        watch.poll(0)
        assert watch.poll(0) is NoRows.CAUGHT_UP
        clock.elapsed += 10
    with pytest.raises(TailraceError, match=r"a\.json has changed"):
        watch.poll(0)
