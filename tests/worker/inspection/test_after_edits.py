"""State that an edit has added, or has yet to take over."""

import json
from collections import Counter

from support.harnesses.editing import Pipeline, instalments, into, plan_of
from tailrace.controller.edits.migration import note_earlier_plan
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.worker.inspection.database import Database
from tailrace.worker.inspection.tables import Stored

TOTALS = into("out", "SELECT k, sum(v) AS total FROM keyless GROUP BY k")
FIRST, SECOND = instalments(0, 2)


def started(folder):
    pipeline = Pipeline(plan_of(TOTALS), folder)
    pipeline.read(FIRST)
    pipeline.checkpoint()
    return pipeline


def shown(manifest, folder, prefix):
    files = paths.state(Folder(str(folder)), "0")
    database = Database(Stored(manifest, files), str(folder / "spill"))
    (table,) = (name for name in database.tables if name.startswith(prefix))
    rows = database.query(f"FROM {table}").to_pylist()
    assert rows
    return Counter(json.dumps(row, sort_keys=True) for row in rows)


def test_a_ledger_shows_what_its_sink_holds(tmp_path):
    pipeline = started(tmp_path)
    pipeline.edit(plan_of(TOTALS + into("copy", "SELECT k, v FROM keyless")), 2)
    pipeline.read(SECOND)
    pipeline.checkpoint()
    assert shown(pipeline._manifest, tmp_path, "ledger") == pipeline.table("copy")
    assert shown(pipeline._manifest, tmp_path, "group_aggregate") == pipeline.table()


def test_until_edited_sql_has_run_the_state_is_that_of_the_sql_before(tmp_path):
    pipeline = started(tmp_path)
    edited = plan_of("SELECT w, max(x) AS most FROM keyless GROUP BY w")
    initial = Manifest(plan=edited, snapshot=pipeline._manifest.snapshot)
    note_earlier_plan(initial, pipeline._manifest)
    assert shown(initial, tmp_path, "group_aggregate") == pipeline.table()
