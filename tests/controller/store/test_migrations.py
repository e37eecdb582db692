"""A database of revision 0003, with rows as release 0.1.0 wrote them."""

import contextlib
import json
import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations

from support import first_schema
from tailrace.controller.protocol import ownership
from tailrace.controller.protocol.records import Branch, Intent, Record, RowTotals, Settings, Status
from tailrace.controller.store import schema
from tailrace.controller.store.cluster_store import ClusterStore, LeaseTerms
from tailrace.controller.store.database import Database
from tailrace.controller.store.pipelines import PipelineStore, find_pipelines
from tailrace.controller.store.rows import Checkpoint
from tailrace.dataflow.errors import TailraceError
from tailrace.protos.plan_pb2 import Plan
from tailrace.workflows import schema as workflow_schema

PLAN = Plan(base_folder="/jobs")
SETTINGS = {
    "query": "SELECT 'é'",
    "variables": {"day": "1"},
    "version": 3,
    "parallelism": 2,
    "memory_bytes": 1 << 40,
    "checkpoint_interval": 0.5,
    "checkpoint_url": "s3://bucket/state",
    "keep_checkpoints": 4,
    "max_restarts": 20,
    "keep_open": True,
    "overwrite": False,
    "branch": {"lineage": "0a", "from_checkpoint": 2},
}


def details(number):
    identity = {"number": number, "url": None, "lineage": "0b", "attempt": 5}
    tables = [{"table": "events", "read": 10 * number}]
    return json.dumps(identity | {"completed_at": 1.5e9, "state_bytes": 9, "tables": tables})


ROWS = {
    "pipelines": [
        {"id": "01", "name": "job", "is_served": True, "owner": "0123456789abcdef"}
        | {"intent": "run", "settings": json.dumps(SETTINGS), "plan": PLAN.SerializeToString()}
        | {"rescale_to": 4, "status": "Rescaling", "restarts": 2, "error": "It broke."}
        | {"attempt": 5, "next_checkpoint": 9, "latest_checkpoint": 7}
        | {"latest_details": details(7), "latest_is_committed": False}
    ],
    "checkpoints": [
        {"pipeline": "01", "number": number, "details": details(number), "is_pinned": number == 3}
        for number in (3, 7)
    ],
    "log": [{"pipeline": "01", "time": 1.5e9, "level": "error", "message": "It broke."}],
}
OPEN_ON_A_WORD = """
import sys, alembic.command, psycopg
from tailrace.controller.store.database import Database
print(flush=True), input()
Database(sys.argv[1]).close()
"""


@pytest.fixture
def old_url(database_url):
    engine = sa.create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "tailrace.controller.store:migrations")
        first_schema.create_tables(Operations(MigrationContext.configure(connection)))
        command.stamp(settings, "0003")
        for name, rows in ROWS.items():
            table = sa.Table(name, sa.MetaData(), autoload_with=connection)
            connection.execute(table.insert(), rows)
    engine.dispose()
    return database_url


def test_the_migrations_build_the_schema_that_a_new_database_gets(old_url):
    with contextlib.closing(Database(old_url)) as database, database.connect() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, [schema.metadata, workflow_schema.metadata]) == []


def test_it_opens_whole_and_a_controller_goes_on_with_it(old_url):
    with contextlib.closing(Database(old_url)) as database:
        (stored,) = find_pipelines(database)
        settings = Settings(PLAN, **SETTINGS | {"branch": Branch("0a", 2)})
        assert stored.record == Record(settings, Intent.RUN, Status.RESCALING, 4, 2, "It broke.")
        assert (stored.latest, stored.has_pending_commit) == (Checkpoint(7, None, "0b", 5), True)
        assert stored.loaded().totals == RowTotals(rows_read=70)

        cluster_store = ClusterStore(database, "c", LeaseTerms(600, 600))
        cluster_store.join("", "", "", is_alone=False)
        known = cluster_store.controllers(), cluster_store.assignments()
        moves = ownership.decide("c", {}, *known, cooling_seconds=60, trusts_leases=False)
        (takeover,) = moves.takeovers
        store = PipelineStore(database, "01", cluster_store.take(takeover))
        assert [(c.number, c.is_pinned) for c in store.checkpoints()] == [(3, True), (7, False)]
        assert [entry.message for entry in store.log()] == ["It broke."]
        assert (store.ended_runs(), store.earlier_versions()) == ([], [])
        store.save(stored.record)
        assert store.begin_attempt().attempt == 6
        assert store.take_number(6) == 9


def test_a_database_from_before_the_first_release_is_refused(tmp_path):
    with (
        contextlib.closing(Database(tmp_path / "db")) as database,
        database.connect() as connection,
    ):
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '0002'")
    with pytest.raises(TailraceError, match=r"is from before Tailrace 0\.1\.0"):
        Database(tmp_path / "db")


@pytest.mark.soak
@pytest.mark.parametrize("url_fixture", ["old_url", "database_url"])
def test_several_controllers_may_migrate_at_once(request, database_url, url_fixture):
    url = request.getfixturevalue(url_fixture)
    arguments = [sys.executable, "-c", OPEN_ON_A_WORD, url]
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        openers = [stack.enter_context(subprocess.Popen(arguments, **pipes)) for _ in range(3)]
        for opener in openers:
            opener.stdout.readline()
        for opener in openers:
            opener.stdin.write(b"\n")
            opener.stdin.flush()
        assert [opener.wait(120) for opener in openers] == [0, 0, 0]
    with contextlib.closing(Database(url)) as database, database.connect() as connection:
        revisions = connection.exec_driver_sql("SELECT * FROM alembic_version").all()
        assert revisions == [(schema.REVISION,)]
        assert len(find_pipelines(database)) == (url_fixture == "old_url")
