"""A backfill gets the generators' rows again, with their times and without their pace."""

import pyarrow as pa
import pytest

from support.connectors.file_reading import read_all, replayed
from tailrace.connectors import Split, Table
from tailrace.connectors.api.registry import find_connector, parse_options

TIME = ["timestamp"]
pytestmark = pytest.mark.parametrize("name", ["impulse", "nexmark"])


def generator(name, count, **options):
    kind = find_connector(name).source
    options |= {"message_count": str(count)} if name == "impulse" else {"event_count": str(count)}
    parsed = parse_options(kind.options_model, options)
    return kind(
        parsed, Table("t", kind(parsed, Table("t", pa.schema([]), "/")).infer_schema(), "/")
    )


def test_a_replay_gives_the_rows_of_every_run_and_honours_a_lower_count(name):
    run = read_all(generator(name, 20), metadata=TIME).resume(generator(name, 50), metadata=TIME)
    again, missing = replayed(generator(name, 90), run.splits, 3, TIME, reopens=True)
    assert (again.rows, again.splits, missing) == (run.rows, run.splits, [])
    fewer, _ = replayed(generator(name, 10), run.splits, metadata=TIME)
    assert len(fewer.rows) == 10
    fewer.resume(generator(name, 50), metadata=TIME)
    assert sorted(map(repr, fewer.rows)) == sorted(map(repr, run.rows))


def test_a_replay_is_not_paced(name):
    ends = read_all(generator(name, 40)).splits
    assert len(replayed(generator(name, 40, event_rate="0.01"), ends)[0].rows) == 40


def test_a_later_split_of_release_0_1_is_missing(name):
    later = read_all(generator(name, 20)).resume(generator(name, 50)).splits[-1]
    old = later.position[:16] if name == "impulse" else later.position.split()[0]
    run, (missing,) = replayed(generator(name, 50), [Split(later.id, old, True)])
    assert "was raised" in missing
    assert (run.rows, run.splits[0].position) == ([], old)
