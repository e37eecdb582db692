"""Schedules beyond the contract suite: other writers, maintenance, lost files and fresh starts."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from support.connectors.lake import numbered
from tailrace.connectors import TailraceError
from tailrace.connectors.lake import writer as lake_writer
from tailrace.connectors.testing import SCHEMA


def frozen_before_its_commit(sink, meanwhile):
    """The sink has read the marker and found its files. `meanwhile` runs before it goes on."""
    destination = sink._destination
    append = destination.append

    def late(*arguments):
        destination.append = append
        meanwhile()
        append(*arguments)

    destination.append = late
    return sink


def test_a_commit_that_loses_to_its_twin_adds_nothing(lake):
    lake.create(SCHEMA)  # So that it has the library's own settings for retries.
    [ticket] = lake.stage(numbered(1, 2))
    frozen_before_its_commit(lake.sink(), lambda: lake.commit([ticket])).commit(ticket)
    assert (lake.ids(), lake.commit_count()) == ([1, 2], 1)


def test_a_commit_that_loses_to_another_writer_is_made_again(lake):
    [ticket] = lake.stage(numbered(1))
    frozen_before_its_commit(lake.sink(), lambda: lake.append(numbered(2))).commit(ticket)
    assert lake.ids() == [1, 2]


def test_a_commit_to_another_branch_is_a_conflict_like_any(iceberg):
    iceberg.write(numbered(1))
    [ticket] = iceberg.stage(numbered(2))
    sink = frozen_before_its_commit(
        iceberg.sink(), lambda: iceberg.table().append(numbered(9), branch="audit")
    )
    sink.commit(ticket)
    assert iceberg.ids() == [1, 2]


def test_racing_writers_create_one_table_and_all_commit(lake):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: lake.write(numbered(number), writer=number), range(4)))
    assert (lake.ids(), lake.commit_count()) == ([0, 1, 2, 3], 4)


def test_markers_outlive_compaction_and_clean_up(lake):
    lake.write(numbered(1))
    done, pending = lake.stage(numbered(2)), lake.stage(numbered(3), writer=1)
    shutil.copytree(lake.folder / "state", lake.folder / "before")
    lake.commit(done)
    lake.compact_and_clean()
    ours = [file for file in lake.files_on_disk() if lake.scope.owner in file.name]
    assert len(ours) == 1  # The pending one.
    # As if the commit had crashed before it deleted its list.
    shutil.copytree(lake.folder / "before", lake.folder / "state", dirs_exist_ok=True)
    lake.commit(done + pending)
    lake.sink().discard_staged(lake.restart())
    assert lake.ids() == [1, 2, 3]


def test_a_lost_file_fails_the_commit_until_it_is_back(lake):
    tickets = lake.stage(numbered(1))
    [file] = lake.files_on_disk()
    file.rename(lake.folder / "aside")
    with pytest.raises(TailraceError, match=f"{file.name} is gone"):
        lake.commit(tickets)
    (lake.folder / "aside").rename(file)
    lake.commit(tickets)
    assert lake.ids() == [1]


def test_a_lost_ticket_is_not_taken_for_committed_after_later_commits(lake):
    lost = lake.stage(numbered(1))
    lake.sink().discard_staged(lake.restart())
    lake.write(numbered(2))
    with pytest.raises(TailraceError, match="does not say whether"):
        lake.commit(lost)


def test_a_table_that_was_replaced_takes_no_files_of_the_old_one(lake):
    tickets = lake.stage(numbered(1))
    if lake.name == "delta":
        shutil.rmtree(lake.folder / "the/lake/_delta_log")
    else:
        (lake.folder / "the/lake/catalog.db").unlink()
    with pytest.raises(TailraceError, match="no longer exists"):
        lake.commit(tickets)
    lake.create(pa.schema([("other", pa.string())]))
    with pytest.raises(TailraceError, match="was replaced"):
        lake.commit(tickets)


def test_only_a_dead_attempts_own_uncommitted_files_are_discarded(lake):
    other = type(lake)(lake.folder)
    theirs, ours = other.stage(numbered(1)), lake.stage(numbered(2))
    shutil.copytree(lake.folder / "state", lake.folder / "before")
    lake.commit(ours)
    shutil.copytree(lake.folder / "before", lake.folder / "state", dirs_exist_ok=True)
    kept = lake.files_on_disk()
    lake.stage(numbered(3), writer=1)
    lake.sink().discard_staged(lake.restart())
    assert lake.files_on_disk() == kept
    assert not lake.sink().runtime.folder.names()
    other.commit(theirs)
    assert (lake.ids(), lake.commit_count()) == ([1, 2], 2)


def test_state_from_an_old_backup_neither_deletes_nor_repeats_committed_files(lake):
    tickets = lake.stage(numbered(1))
    shutil.copytree(lake.folder / "state", lake.folder / "backup")
    lake.commit(tickets)
    lake.write(numbered(2))
    shutil.copytree(lake.folder / "backup", lake.folder / "state", dirs_exist_ok=True)
    with pytest.raises(TailraceError, match="does not say whether"):
        lake.commit(tickets)
    lake.sink().discard_staged(lake.restart())
    assert lake.ids() == [1, 2]


def test_a_fresh_start_fences_a_frozen_commit_whose_files_it_discards(lake):
    [ticket] = lake.stage(numbered(1))
    sink = frozen_before_its_commit(
        lake.sink(), lambda: lake.sink().discard_staged(lake.restart(fresh=True))
    )
    with pytest.raises(TailraceError):
        sink.commit(ticket)
    lake.write(numbered(2))
    assert lake.ids() == [2]


def test_markers_do_not_pile_up_and_idle_writers_commit_nothing(lake):
    for number in range(4):
        lake.restart(fresh=number % 2)
        lake.write(numbered(number))
        assert lake.stage(numbered().slice(0, 0), writer=1) == []
    assert (len(lake.marker_names()), lake.commit_count()) == (2, 4)


def test_a_writer_holds_little_and_drops_what_it_did_not_prepare(lake, monkeypatch):
    monkeypatch.setattr(lake_writer, "FILES_PER_COMMIT", 3)
    sink = lake.sink(buffer_size="1KiB", **{"partitioning.fields": "id"})
    writer = sink.open(lake.scope, 0)
    writer.write(numbered(0).to_batches()[0])
    assert not lake.files_on_disk()
    assert not writer.is_full
    writer.write(numbered(1, 2, 3, 4).to_batches()[0])
    assert len(lake.files_on_disk()) == 5
    assert writer.is_full
    tickets = writer.prepare(1)
    writer.write(numbered(*[5] * 100).to_batches()[0])
    assert len(lake.files_on_disk()) == 6
    writer.close()
    assert len(lake.files_on_disk()) == 5
    lake.commit(tickets)
    assert (lake.ids(), lake.commit_count()) == ([0, 1, 2, 3, 4], 2)


def test_overwrite_removes_this_pipelines_rows_only(lake):
    fields = {"delta": "text", "iceberg": "text, bucket(4, id)"}[lake.name]
    assert lake.sink().earlier_output(lake.scope) is None
    assert not (lake.folder / "the").exists()
    type(lake)(lake.folder).write(numbered(1), **{"partitioning.fields": fields})
    assert lake.sink().earlier_output(lake.scope) is None
    lake.write(pa.table({"id": [2, 3, 4], "text": ["t1", None, "a/b %20"]}))
    assert lake.sink().earlier_output(lake.scope) is None
    scope = lake.restart(fresh=True)
    assert "the/lake" in lake.sink().earlier_output(scope)
    lake.sink().remove_earlier_output(scope)
    assert lake.ids() == [1]
    assert lake.sink().earlier_output(scope) is None
    lake.write(numbered(5))
    lake.sink().remove_earlier_output(scope)  # From a process that wakes late.
    assert lake.ids() == [1, 5]


def test_overwrite_is_refused_once_rows_have_moved_into_other_files(lake):
    lake.write(numbered(1))
    lake.append(numbered(2))
    lake.compact_and_clean()
    scope = lake.restart(fresh=True)
    assert lake.sink().earlier_output(scope)
    for step in (lake.sink().check_removal, lake.sink().remove_earlier_output):
        with pytest.raises(TailraceError, match="cannot be told from others"):
            step(scope)
    assert lake.ids() == [1, 2]
    lake.empty()
    assert lake.sink().earlier_output(scope) is None
    lake.sink().remove_earlier_output(scope)


def test_files_keep_the_partitioning_that_they_were_written_for(iceberg):
    tickets = iceberg.stage(numbered(1, 2), **{"partitioning.fields": "text"})
    iceberg.table().update_spec().remove_field("text").add_identity("id").commit()
    iceberg.commit(tickets)
    iceberg.write(numbered(3))
    assert iceberg.table().spec().spec_id == 1
    assert "commit.retry.num-retries" not in iceberg.table().properties
    assert sorted(iceberg.read("text = 't1'")["id"].to_pylist()) == [1, 3]
    assert iceberg.read("id = 2")["text"].to_pylist() == ["t0"]


def test_old_snapshots_expire_where_the_table_says_so(iceberg):
    iceberg.write(numbered(0))
    table = iceberg.table()
    assert table.properties["tailrace.snapshots-to-keep"] == "1000"
    settings = {"tailrace.snapshots-to-keep": "2", "history.expire.max-snapshot-age-ms": "0"}
    table.transaction().set_properties(settings).commit_transaction()
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "first").commit()
    for number in range(1, 6):
        iceberg.write(numbered(number))
    table = iceberg.table()
    rows_in_each = [table.scan(snapshot_id=each.snapshot_id).count() for each in table.snapshots()]
    assert rows_in_each == [1, 4, 5, 6]


@pytest.mark.soak
def test_a_long_run_through_log_checkpoints_and_merged_manifests(lake):
    sink = lake.sink(**{"partitioning.fields": "text"})
    writer, tickets = sink.open(lake.scope, 0), []
    for number in range(220):
        writer.write(numbered(number).to_batches()[0])
        tickets += writer.prepare(number)
        sink.commit(tickets[-1])
    lake.commit(tickets[::50])
    assert lake.ids() == list(range(220))
    assert lake.read("id >= 218")["id"].to_pylist() in ([218, 219], [219, 218])
    lake.sink().remove_earlier_output(lake.restart(fresh=True))
    assert lake.ids() == []
