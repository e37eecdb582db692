from collections import Counter
from unittest import mock

import pyarrow as pa
import pytest

from tailrace.dataflow.plan.schemas import schema_to_bytes
from tailrace.protos.control_pb2 import Deploy
from tailrace.protos.plan_pb2 import Input, Node, Plan
from tailrace.worker.exchange.channels import Exchange
from tailrace.worker.exchange.topology import Topology

SCHEMA = schema_to_bytes(pa.schema({"k": pa.int64()}))


def topology(slots, after=None, **traits):
    """A source, a shuffle, and what comes after it. `slots` has each worker's slots and cores."""
    shuffled = Input(node="in", routing=Input.HASH, keys=["k"])
    nodes = [
        Node(id="in", schema=SCHEMA, source={"state_name": "t"}),
        Node(id="sum", inputs=[shuffled], group_aggregate={}),
        Node(id="out", inputs=[{"node": "sum"}], **(after or {"sink": {"table": {"name": "s"}}})),
    ]
    dealt = [
        Deploy.Slot(worker=name, cores=cores, flight_url=name)
        for name, (count, cores) in slots.items()
        for _ in range(count)
    ]
    return Topology(Deploy(job={"plan": Plan(nodes=nodes)}, slots=dealt, traits=traits))


def widths(built, head):
    return Counter(built.slot_of(task).worker for task in built.tasks_of(head))


@pytest.mark.parametrize(
    ("slots", "tasks"),
    [
        ({"a": (3, 2)}, {"a": 3}),
        ({"a": (64, 2)}, {"a": 4}),
        ({"a": (64, 64)}, {"a": 64}),
        ({"a": (32, 8), "b": (8, 8), "c": (1, 8)}, {"a": 8, "b": 2, "c": 1}),
    ],
)
def test_tasks_that_only_compute_follow_the_cores(slots, tasks):
    assert widths(topology(slots), "in") == widths(topology(slots), "sum") == tasks


@pytest.mark.parametrize(
    ("given", "counts"),
    [
        ({"blocking_sources": ["t"]}, (64, 4)),
        ({"early_sinks": ["s"]}, (4, 64)),
        ({"after": {"python_call": {}}}, (4, 64)),
        ({"after": {"join": {"lookup": {}}}}, (4, 64)),
    ],
)
def test_a_chain_that_waits_has_a_task_for_each_slot(given, counts):
    built = topology({"a": (64, 2)}, **given)
    assert (len(built.tasks_of("in")), len(built.tasks_of("sum"))) == counts


def test_a_workers_senders_share_one_stream_to_each_remote_task():
    built = topology({"a": (32, 2), "b": (32, 2)}, blocking_sources=["t"])
    here, there = mock.Mock(), mock.Mock()
    Exchange("job", built, "a", here)
    Exchange("job", built, "b", there)
    offered = sorted(call.args[0] for call in here.offer.call_args_list)
    assert len(offered) == 4
    assert offered == sorted(call.args[1] for call in there.subscribe.call_args_list)
