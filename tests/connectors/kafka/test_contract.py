from itertools import product

import pytest

from tailrace.connectors.testing import SINK_CHECKS, SOURCE_CHECKS, Guarantee, SinkRig, SourceRig

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.mark.parametrize("check", SOURCE_CHECKS)
@pytest.mark.parametrize("keyed", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_the_source(check, keyed, broker, tmp_path):
    topic = broker.topic(3)

    def publish(rows):
        for number in range(3):
            topic.send(*(row for row in rows if row["id"] % 3 == number), partition=number)

    check(SourceRig("kafka", topic.options, tmp_path, publish=publish, keyed=keyed))


@pytest.mark.soak
@pytest.mark.parametrize("check", SOURCE_CHECKS)
def test_the_bounded_source(check, broker, tmp_path):
    topic = broker.topic(4)
    for number in range(3):
        topic.send(*(f"{number}-{n}" for n in range(9)), partition=number)
    options = topic.options | {"format": "raw_string", "source.end_offset": "latest"}
    check(SourceRig("kafka", options, tmp_path))


def sink_cases():
    """By default, all the checks of the plain sink, and that of crashes for the others."""
    for kind, check in product(["plain", "keyed", "at_least_once"], SINK_CHECKS):
        is_default = kind == "plain" or "crashes_around_commits" in check.__name__
        is_default |= kind == "keyed" and "reconciled" in check.__name__
        yield pytest.param(kind, check, marks=() if is_default else pytest.mark.soak)


@pytest.mark.parametrize(("kind", "check"), list(sink_cases()))
def test_the_sink(check, kind, broker, tmp_path):
    topic = broker.topic(2)
    rig = {"read": topic.latest_rows if kind == "keyed" else topic.rows, "keyed": kind == "keyed"}
    if kind == "at_least_once":
        topic.options["sink.commit_mode"], rig["guarantee"] = kind, Guarantee.AT_LEAST_ONCE
    check(SinkRig("kafka", topic.options, tmp_path, **rig))
