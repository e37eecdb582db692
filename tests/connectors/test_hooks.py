"""The engine asks a plugin what it asks the built-in connectors."""

import sys

import pytest

from support.connectors.plugins import install_plugin
from tailrace.compiler import compile_sql
from tailrace.connectors.api.registry import find_connector, prints_rows
from tailrace.controller.checkpoints.deletion import push_sources_of
from tailrace.controller.protocol.records import Settings
from tailrace.controller.replicas.plans import addresses_of, check_replicable, plan_of_replica
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.worker.inspection.answers import read_positions

PLUGIN = """
from tailrace import connectors as api

class SyslogOptions(api.Options):
    bind: str
    udp_port: int

class Syslog(api.ListeningSource):
    options_model, bounded, port_option = SyslogOptions, False, "udp_port"
    splits = open = stop_accepting = count_unread = None  # The plan never runs.
    listening_address = staticmethod(lambda options: ("udp", options["bind"]))
    describe_position = staticmethod(lambda split: {"line": split.position[0]})

class Printer(api.Sink):
    options_model, prints_rows, open = api.Options, True, None

syslog = api.Connector(Syslog, Printer)
"""
SCRIPT = """
    CREATE TABLE logs (line TEXT) WITH (connector = 'syslog', bind = '0.0.0.0', udp_port = '9514');
    CREATE TABLE shown WITH (connector = 'syslog');
    INSERT INTO shown SELECT * FROM logs
"""


@pytest.fixture
def plan(workspace, monkeypatch):
    install_plugin(workspace, monkeypatch, PLUGIN, "syslog")
    monkeypatch.syspath_prepend(workspace / "site")
    yield compile_sql(SCRIPT, filename="job.sql", base_folder="/", variables={})
    find_connector.cache_clear()
    del sys.modules["test_plugin"]


def test_a_plugin_that_listens_can_have_replicas_but_no_preview(plan):
    check_replicable(Settings(plan), 3)
    assert addresses_of(plan_of_replica(plan, 2), {"logs": "box"}) == {"logs": "udp://box:9516"}
    ((source, _),) = push_sources_of(plan)
    assert "would take its port" in source.preview_harm


def test_a_plugin_describes_its_positions_and_may_print(plan):
    manifest = Manifest(plan=plan)
    part = manifest.snapshot.sources.add(state_name=plan.nodes[0].source.state_name)
    part.splits.add(id="all", position=b"\7")
    assert [split["position"] for split in read_positions(manifest)] == [{"line": 7}]
    assert prints_rows(plan)
