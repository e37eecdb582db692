"""What the engine does for a plugin around commits: acknowledgements, deferrals, refusals, pace."""

import json

import pytest

from support.connectors.plugins import install_plugin
from support.processes.crashes import after, run_until_crash
from tailrace.controller.store.pipelines import PipelineStore
from tailrace.worker.tasks.sinks import Sinks

PLUGIN = '''
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Connector, Options, Sink, StagedSink, Writer
from tailrace.connectors.generators.impulse import ImpulseSource


class NotingSource(ImpulseSource):
    def acknowledge(self, splits):
        Path("acknowledged").write_text(json.dumps([self.runtime.pipeline, splits[0].finished]))


class PickySink(StagedSink):
    """It refuses 3 as it is written and 5 as it is committed, and commits only while `open`."""

    options_model = Options
    parcel_rows = 65_536

    def without(self, rows, number):
        is_bad = pc.equal(rows["counter"], number)
        bad = rows.filter(is_bad)
        self.reject(bad, pa.repeat(f"no {number}", len(bad)))
        return rows.filter(pc.invert(is_bad))

    def encode(self, batch):
        return self.without(batch, 3)

    def publish(self, parcel, rows):
        kept = self.without(rows.to_batches()[0], 5)
        Path("staged").open("a").write(f"{len(self.runtime.folder.names())}\\n")
        Path(f"{parcel.id}.count").write_text(str(len(kept)))

    def is_published(self, parcel):
        return Path(f"{parcel.id}.count").exists()


class HoardingWriter(Writer):
    def __init__(self):
        self.rows = []

    def write(self, batch):
        self.rows += batch["counter"].to_pylist()

    def deferred(self):
        return [json.dumps(self.rows).encode()] if self.rows else []


class HoardingSink(Sink):
    options_model = Options
    single_writer = True

    def open(self, scope, writer):
        return HoardingWriter()

    def commit(self, ticket):
        rows = json.loads(ticket)
        Path(f"{rows[0]}-{rows[-1]}.hoard").write_bytes(ticket)


picky = Connector(NotingSource, PickySink)
hoarding = Connector(sink=HoardingSink)
'''


@pytest.fixture(autouse=True)
def installed(workspace, monkeypatch):
    install_plugin(workspace, monkeypatch, PLUGIN, "picky", "hoarding")


def write_job(workspace, source, sink, where="true"):
    workspace.write(
        "job.sql",
        f"""CREATE TABLE numbers WITH (connector = 'picky', {source});
        CREATE TABLE out WITH (connector = {sink});
        INSERT INTO out SELECT counter FROM numbers WHERE {where}""",
    )


def published(workspace):
    return sum(int(path.read_text()) for path in workspace.folder.glob("*.count"))


def test_a_row_refused_before_the_checkpoint_is_named(workspace):
    write_job(workspace, "message_count = '10'", "'picky'")
    failed = workspace.run(expect=1).stderr
    assert 'Table out cannot take a row: no 3\n  The row: {"counter":3}' in failed

    write_job(workspace, "message_count = '5'", "'picky', bad_data = 'reject'")
    finished = workspace.run().stderr
    assert "wrote 4 rows" in finished
    assert "Table out: 1 bad row rejected." in finished
    assert [(r["table"], r["row"]) for r in workspace.rejects()] == [("out", '{"counter":3}')]
    assert json.loads((workspace / "acknowledged").read_text()) == ["job", True]


def test_a_refused_commit_fails_until_its_rows_are_set_aside_once(workspace):
    write_job(workspace, "message_count = '10'", "'picky'", "counter <> 3")
    assert "no 5" in workspace.run(expect=1).stderr
    assert not published(workspace)

    write_job(workspace, "message_count = '10'", "'picky', bad_data = 'reject'", "counter <> 3")
    run_until_crash(workspace, after(Sinks.set_aside_at_commit), 1)
    assert "Table out refused 1 row, now kept among the rejects" in workspace.run().stderr
    assert published(workspace) == 8
    assert [reject["detail"] for reject in workspace.rejects()] == ["no 5"]


def test_a_full_sink_gets_checkpoints_early(workspace):
    write_job(workspace, "message_count = '20000000'", "'picky'", "counter > 5")
    workspace.run("--checkpoint-interval", "1h", "--parallelism", 1)
    assert published(workspace) == 20_000_000 - 6
    assert max(map(int, (workspace / "staged").read_text().split())) < 150  # Of over 300.


def test_deferred_rows_appear_at_a_recovery_and_at_the_end(workspace):
    write_job(workspace, "message_count = '400', event_rate = '400'", "'hoarding'")
    run_until_crash(workspace, "all_committed", 5)
    assert not list(workspace.folder.glob("*.hoard"))
    workspace.run()
    hoards = [json.loads(path.read_text()) for path in workspace.folder.glob("*.hoard")]
    assert len(hoards) == 2
    assert sorted(row for hoard in hoards for row in hoard) == list(range(400))


def test_a_delete_gives_up_deferred_rows_only_by_force(workspace):
    write_job(workspace, "event_rate = '400'", "'hoarding'")
    run_until_crash(workspace, after(PipelineStore.mark_committed), 5)
    deleting = ("delete", "job", "--state-dir", ".tailrace")
    assert "has yet to publish" in workspace.tailrace(*deleting, expect=1).stderr
    workspace.tailrace(*deleting, "--force")
