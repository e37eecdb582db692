import pytest

from tailrace.connectors.testing import (
    SINK_CHECKS,
    SOURCE_CHECKS,
    SinkRig,
    SourceRig,
    source_checks,
)

pytestmark = pytest.mark.xdist_group("sql")


@pytest.mark.parametrize("keyed", [False, True], ids=["append", "keyed"])
@pytest.mark.parametrize("check", SINK_CHECKS)
def test_the_sink(db, check, keyed):
    db.run(f"CREATE TABLE t (id BIGINT {'PRIMARY KEY' * keyed}, text TEXT)")

    def read():
        return [{"id": key, "text": text} for key, text in db.rows("SELECT * FROM t")]

    check(SinkRig("sql", {"url": db.url, "table": "t"}, db.folder, read=read, keyed=keyed))


@pytest.mark.parametrize("check", SOURCE_CHECKS)
def test_a_source_with_a_key(db, check):
    db.run("CREATE TABLE t (id BIGINT PRIMARY KEY, text TEXT)")

    def publish(rows):
        db.insert("t", [(row["id"], row["text"]) for row in rows])

    options = {"url": db.url, "table": "t", "split_rows": "5"}
    check(SourceRig("sql", options, db.folder, publish=publish))


# These begin a backfill halfway through the table, which is a gap if it has no key.
HALFWAY = (
    source_checks.replays_its_history_to_a_moving_end,
    source_checks.is_not_disturbed_by_a_cancelled_backfill,
    source_checks.replays_columns_that_were_not_read,
)


@pytest.mark.parametrize("check", [each for each in SOURCE_CHECKS if each not in HALFWAY])
def test_a_source_with_no_key(db, check):
    db.run("CREATE TABLE t (id BIGINT, text TEXT); CREATE VIEW v AS SELECT * FROM t")
    db.insert("t", [(number % 7, None if number % 2 else "same") for number in range(70)])
    check(SourceRig("sql", {"url": db.url, "table": "v"}, db.folder))
