from dataclasses import replace

import pytest

from tailrace.compiler import compile_sql
from tailrace.controller.protocol import replicas
from tailrace.controller.protocol.records import Intent, Settings, Status
from tailrace.controller.protocol.replicas import DesiredState, Replica
from tailrace.controller.replicas.plans import addresses_of, check_replicable, plan_of_replica
from tailrace.dataflow.errors import UsageError

TABLES = """
    CREATE TABLE a (id INT) WITH (connector = 'http', port = '9000');
    CREATE TABLE b (id INT) WITH (
        connector = 'http', port = '9003', host = '0.0.0.0', token = 'sesame', insecure = 'true');
    CREATE TABLE high (id INT) WITH (connector = 'http', port = '65534');
    CREATE TABLE ticks WITH (connector = 'impulse', event_rate = '1');
    CREATE TABLE keyed (id INT PRIMARY KEY, n BIGINT) WITH (
        connector = 'sql', url = 'sqlite:///db', table = 'keyed');
    CREATE TABLE nowhere WITH (connector = 'blackhole');
"""
BOTH = "INSERT INTO nowhere SELECT id FROM a UNION ALL SELECT id FROM b"


def plan_of(query):
    return compile_sql(TABLES + query, filename="job.sql", base_folder="/", variables={})


@pytest.mark.parametrize(
    ("query", "count", "reason"),
    [
        ("INSERT INTO nowhere SELECT counter FROM ticks", 1, "needs a table with connector"),
        (f"{BOTH} UNION ALL SELECT counter FROM ticks", 2, "read all of table ticks"),
        ("INSERT INTO keyed SELECT id, count(*) FROM a GROUP BY id", 2, "overwrite each other"),
        (BOTH, 4, "tables a and b must be at least 4 apart"),
        ("INSERT INTO nowhere SELECT id FROM high", 3, "port 65536"),
    ],
)
def test_what_cannot_be_copied_is_refused(query, count, reason):
    with pytest.raises(UsageError, match=reason):
        check_replicable(Settings(plan_of(query)), count)


@pytest.mark.parametrize(
    "query",
    [
        BOTH,
        "INSERT INTO keyed SELECT id, 1 FROM a",
        "INSERT INTO nowhere SELECT a.id, k.n FROM a"
        " JOIN keyed FOR SYSTEM_TIME AS OF proctime() k ON a.id = k.id",
    ],
)
def test_each_copy_listens_on_its_own_ports(query):
    check_replicable(Settings(plan := plan_of(query)), 3)
    addresses = addresses_of(plan_of_replica(plan, 2), {"a": "box", "b": "box"})
    assert addresses.pop("a") == "http://127.0.0.1:9002"
    assert addresses == ({"b": "http://box:9005"} if query == BOTH else {})


def rollout(*changed, **fields):
    members = tuple(Replica(str(i), i, serial, obeyed=1) for i, serial in enumerate(changed))
    return DesiredState(members, serial=2, changed_at=2, **fields)


@pytest.mark.parametrize(
    ("desired", "statuses", "expected"),
    [
        (rollout(1, 1, 1), "Running Running Running", 0),
        (rollout(1, 1, 1), "Running Running Failed", 2),
        (rollout(1, 1, 1, turn="0"), "Restarting Running Failed", None),
        (rollout(2, 1, 1), "Running Running Running", 1),
        (rollout(2, 2, 1), "Recovering Running Running", None),
        (rollout(2, 1, goal=Intent.STOP), "Stopped Stopped", 1),
        (rollout(2, 1, goal=Intent.STOP), "Failed Stopped", None),
        (replicas.with_count(rollout(1, 1), 1, iter(())), "Running Running", 0),
        (replicas.with_count(rollout(2, 1), 1, iter(())), "Failed Running", None),
        (replicas.with_count(rollout(2, 1), 1, iter(())), "Failed Failed", 1),
    ],
)
def test_whose_turn_it_is(desired, statuses, expected):
    seen = {str(i): Status(each) for i, each in enumerate(statuses.split())}
    chosen = replicas.next_turn(desired, seen)
    assert (chosen and chosen.index) == expected


def test_a_replica_that_has_begun_to_leave_is_replaced_rather_than_kept():
    shrunk = replicas.with_count(rollout(2, 2), 1, iter(()))
    grown = replicas.with_count(shrunk, 2, iter(["new"]))
    assert [(each.id, each.index) for each in grown.staying] == [("0", 0), ("new", 1)]
    leaver = replicas.next_turn(grown, {"0": Status.RUNNING, "1": Status.RUNNING})
    assert leaver == replace(rollout(2, 2).replicas[1], is_leaving=True)
