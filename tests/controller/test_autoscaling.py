import itertools
import math
from dataclasses import replace

import pytest

from support.harnesses.load_model import WINDOW, Model
from support.soak import soak_all_but
from tailrace.controller.autoscaling.policy import Autoscaler
from tailrace.controller.autoscaling.summary import Sample
from tailrace.controller.metrics.load import StepLoad, readings_of, step_loads
from tailrace.protos.control_pb2 import TaskStatistics
from tailrace.protos.plan_pb2 import ConnectorTable, Node, Plan, Source


@pytest.fixture(params=soak_all_but(range(40), 0))
def seed(request):
    return request.param


def gaps(events):
    return [later - earlier for (earlier, _), (later, _) in itertools.pairwise(events)]


@pytest.mark.parametrize("has_event_time", [True, False])
@pytest.mark.parametrize("load", [1.3, 3, 10])
def test_it_reaches_a_size_that_carries_the_load_in_few_steps(seed, load, has_event_time):
    model = Model(lambda _: load, seed, has_event_time=has_event_time).run(40)
    assert len(model.rescales) <= (4 if has_event_time else 6)
    assert load / 0.9 <= model.parallelism <= load / 0.25
    settled = len(model.rescales)
    assert len(model.run(60).rescales) == settled
    assert model.backlog < load


def test_a_busy_pipeline_grows_before_it_falls_behind(seed):
    model = Model(lambda _: 3.7, seed, parallelism=4, noise=0.01).run(30)
    assert model.sizes == [7]
    assert model.reasons[0].startswith("the busiest subtask, in step")


def test_growing_lag_tells_how_far_to_go(seed):
    model = Model(lambda _: 8, seed, parallelism=2).run(3)
    assert model.sizes == [8]
    assert model.reasons[0].startswith("the lag of table t grows by 0.")


@pytest.mark.parametrize("overhead", [0, 0.45])
def test_it_shrinks_when_the_load_has_gone(seed, overhead):
    model = Model(lambda now: 5 if now < 20 else 0.1, seed, overhead=overhead).run(20)
    assert model.parallelism > 5
    before = len(model.rescales)
    assert len(model.run(4.5).rescales) == before
    assert model.run(10).sizes[before:] == [1]


def test_it_keeps_to_its_range(seed):
    model = Model(lambda now: 9 if now < 20 else 0, seed, least=2, most=5).run(80)
    assert model.sizes == [2, 5, 2]
    assert model.reasons[0] == "its range is 2 to 5"
    assert Model(lambda _: 9, seed, parallelism=8, most=5).run(20).sizes == [5]


@pytest.mark.parametrize(
    ("load", "noise"),
    [
        (lambda _: 2.2, 0.25),
        (lambda now: 8 if now % 3 < 0.25 else 1, 0.1),
        (lambda now: 2.2 + math.sin(now), 0.1),
    ],
    ids=["noise", "bursts", "waves"],
)
def test_it_holds_still_under(seed, load, noise):
    assert Model(load, seed, parallelism=4, noise=noise).run(150).rescales == []


def test_noise_that_swamps_it_for_a_whole_window_makes_it_grow_only_once(seed):
    assert len(Model(lambda _: 2.4, seed, parallelism=4, noise=0.4).run(150).rescales) <= 1


@pytest.mark.parametrize("period", [8, 16, 30])
def test_it_stops_following_a_load_that_keeps_coming_back(seed, period):
    model = Model(lambda now: 4 if now % period < period / 2 else 0.2, seed).run(100)
    settled = len(model.rescales)
    assert len(model.run(100).rescales) == settled
    assert model.parallelism > 4


def test_splits_that_do_not_divide_evenly_cause_no_flapping(seed):
    assert Model(lambda _: 3.6, seed, parallelism=8, splits=8).run(50).rescales == []


@pytest.mark.parametrize("has_event_time", [True, False])
def test_a_slow_start_is_no_reason_to_grow(seed, has_event_time):
    model = Model(lambda _: 2, seed, 4, cold_speed=0.2, has_event_time=has_event_time)
    for _ in range(5):
        model.run(6).restart()
    assert model.rescales == []


def test_a_backlog_that_will_soon_be_gone_is_no_reason_to_grow(seed):
    def after_an_outage(windows):
        model = Model(lambda _: 2, seed, parallelism=4)
        for _ in range(windows * 10):
            model.restart()
        return model.run(5)

    assert after_an_outage(3).rescales == []
    assert after_an_outage(30).sizes[0] == 8


@pytest.mark.parametrize(
    "limit",
    [{"hot_share": 0.9}, {"sink_limit": 2}, {"splits": 2}, {"cores": 2}, {"overhead": 0.95}],
    ids=lambda limit: next(iter(limit)),
)
def test_it_goes_back_when_more_did_not_help_and_tries_ever_more_seldom(seed, limit):
    load = 0.1 if "overhead" in limit else 6
    model = Model(lambda _: load, seed, parallelism=2, **limit).run(150)
    assert model.sizes[1::2] == [2] * 4 and len(model.sizes) == 8
    assert all(reason.startswith("more subtasks did not help") for reason in model.reasons[1::2])
    assert [round(gap) for gap in gaps(model.rescales)[1::2]] == [15, 30, 60]


def test_it_grows_once_the_limit_is_lifted(seed):
    model = Model(lambda _: 3, seed, parallelism=2, sink_limit=2).run(10)
    model.sink_limit = math.inf
    assert model.run(30).parallelism > 3 and model.backlog < 3


def test_with_no_room_it_asks_for_less_and_ever_more_seldom(seed):
    model = Model(lambda _: 9, seed, parallelism=2, slots=3).run(120)
    assert model.sizes == [3]
    assert [size for _, size in model.refusals[:3]] == [8, 5, 4]
    assert [round(gap) for gap in gaps(model.refusals)[2:]] == [8, 16, 32, 32]
    model.slots = math.inf
    assert model.run(40).parallelism > 9


def test_a_minimum_with_no_room_is_asked_for_ever_more_seldom(seed):
    model = Model(lambda _: 0, seed, least=4, slots=3).run(40)
    assert [round(gap) for gap in gaps(model.refusals)] == [2, 4, 8, 16]


@pytest.mark.parametrize("speed", [0, 0.3])
def test_old_timestamps_are_no_reason_to_grow_or_to_stay_large(seed, speed):
    assert Model(lambda _: 0.6, seed, event_time_speed=speed).run(30).rescales == []
    assert Model(lambda _: 0.1, seed, 4, event_time_speed=speed).run(30).sizes == [1]


def decisions(step, lag_at):
    policy = Autoscaler(1, 8, WINDOW)
    samples = (Sample(now, 1, 1, [step], {"t": lag_at(now)}) for now in range(0, 300, 6))
    return [decision for sample in samples if (decision := policy.decide(sample))]


def test_lag_that_grows_while_rows_wait_is_enough_with_no_busy_subtask():
    step = StepLoad("read", "t", rows_in_per_second=10, busy=0.3, busiest=0.3, behind=0.6)
    assert decisions(step, lambda now: now / 10)[0].parallelism == 2
    assert decisions(step, lambda now: 1e6) == []
    assert decisions(replace(step, behind=1), lambda now: -now)[0].parallelism == 2
    assert decisions(replace(step, behind=0.1), lambda now: now / 10) == []


def test_a_pipeline_that_is_stuck_is_left_alone():
    assert decisions(StepLoad("read", "t", busy=1, busiest=1, behind=1), lambda now: now) == []


def test_a_step_is_its_subtasks_between_two_readings():
    def task(subtask, elapsed, busy, blocked, rows):
        times = {"busy_seconds": busy, "blocked_seconds": blocked, "behind_seconds": blocked}
        counts = {"rows_in": rows, "rows_out": rows // 10, "elapsed_seconds": elapsed}
        return TaskStatistics(nodes=["a", "b"], subtask=subtask, **times, **counts)

    plan = Plan(nodes=[Node(id="a", source=Source(table=ConnectorTable(name="t"))), Node(id="b")])
    earlier = readings_of([task(0, 10, 10, 0, 1000)])
    later = readings_of([task(0, 14, 11, 2, 1400), task(1, 8, 6, 0, 80)])
    assert step_loads(plan, earlier, later) == [
        StepLoad("a", "t", ("a", "b"), 2, 1480, 148, 110, 11, 0.5, 0.75, 0.25, 0.5)
    ]
    assert step_loads(plan, later, later) == []
