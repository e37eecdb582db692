"""Examples of who takes what. The simulation covers the races."""

import pytest

from tailrace.controller.protocol.ownership import Assignment, ControllerInfo, decide, least_loaded
from tailrace.controller.protocol.records import Status

COOLING = 30
RUNNING, WAITING, STOPPED = Status.RUNNING, Status.WAITING, Status.STOPPED


def peer(id, *, is_live=True, is_fresh=True, joined=None):
    return ControllerInfo(
        id, is_live, is_live and is_fresh, joined or 1000, has_balanced=joined is None
    )


def had_by(controller, *statuses, owner="token"):
    names = [f"{controller}{n}" for n in range(len(statuses))]
    return [Assignment(n, n, s, controller, owner) for n, s in zip(names, statuses, strict=True)]


def takes(controllers, assignments, trusts_leases=True):
    """What each live controller takes, when all drive what is theirs."""
    found = {}
    for me in (each.id for each in controllers if each.is_live):
        held = {each.pipeline: each.owner for each in assignments if each.controller == me}
        moves = decide(
            me, held, controllers, assignments, cooling_seconds=COOLING, trusts_leases=trusts_leases
        )
        found |= (
            {me: sorted(takeover.assignment.name for takeover in moves.takeovers)}
            if moves.takeovers
            else {}
        )
    return found


def test_the_least_loaded_has_the_fewest_active_then_the_fewest_then_the_first_id():
    controllers = [peer("c"), peer("b"), peer("a"), peer("0", is_fresh=False)]
    assert least_loaded(controllers, []) == "a"
    assert least_loaded(controllers, had_by("a", STOPPED)) == "b"
    busy = had_by("a", WAITING) + had_by("b", RUNNING)
    assert least_loaded(controllers, busy + had_by("c", STOPPED, STOPPED)) == "c"
    assert least_loaded(controllers[3:], []) is None


def test_only_a_dead_controllers_pipelines_move_and_each_to_one_receiver():
    controllers = [peer("a"), peer("b"), peer("c", is_live=False), peer("d", is_fresh=False)]
    assignments = had_by("a", RUNNING) + had_by("c", STOPPED, *[RUNNING] * 3) + had_by("d", RUNNING)
    assert takes(controllers, assignments) == {"a": ["c0", "c2"], "b": ["c1", "c3"]}
    assert takes(controllers, assignments, trusts_leases=False) == {}


def test_a_pipeline_from_before_there_were_controllers_is_taken_at_once():
    assert takes([peer("a")], had_by(None, RUNNING), trusts_leases=False) == {"a": ["None0"]}


def test_a_new_pipeline_does_not_wait_for_the_lease_of_a_silent_controller():
    controllers = [peer("a"), peer("b", is_fresh=False)]
    assert takes(controllers, had_by("b", Status.CREATED, owner="")) == {"a": ["b0"]}


def test_a_controller_takes_back_its_own_and_lets_go_of_the_rest():
    assignments = had_by("a", RUNNING, RUNNING) + had_by("b", RUNNING)
    held = {"a0": "token", "b0": "older", "deleted": "token"}
    moves = decide(
        "a", held, [peer("a"), peer("b")], assignments, cooling_seconds=0, trusts_leases=False
    )
    assert (moves.lost, [takeover.assignment.name for takeover in moves.takeovers]) == (
        ["b0", "deleted"],
        ["a1"],
    )


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([peer("b", joined=COOLING - 1)], {}),
        ([peer("b", joined=COOLING)], {"b": ["a3", "a4", "a5"]}),
        ([peer("b")], {}),
        ([peer("b", joined=COOLING), peer("c", joined=1)], {}),
        ([peer(id, joined=COOLING) for id in "bc"], {"b": ["a3", "a5"], "c": ["a2", "a4"]}),
    ],
)
def test_joiners_share_waiting_pipelines_once_the_last_has_cooled(others, expected):
    assignments = had_by("a", RUNNING, RUNNING, *[WAITING] * 4, STOPPED)
    assert takes([peer("a"), *others], assignments) == expected


@pytest.mark.parametrize("statuses", [[RUNNING] * 4 + [STOPPED] * 4, [WAITING]])
def test_a_joiner_takes_nothing_that_is_not_waiting_or_would_not_even_the_load(statuses):
    assert takes([peer("a"), peer("b", joined=COOLING)], had_by("a", *statuses)) == {}
