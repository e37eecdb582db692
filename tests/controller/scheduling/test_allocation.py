from collections import Counter

from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.allocation import Grant, Resources, allocate, free_resources

FLEET = {"w1": Resources(4, 100), "w2": Resources(4, 100)}


def workers_for(claim, fleet=FLEET):
    return Counter(allocate(fleet, {"a": claim}, {})["a"].workers)


def test_slots_go_to_the_least_loaded_worker_first():
    claims = {"a": Claim(1, 2), "b": Claim(1, 4)}
    grants = allocate(FLEET, claims, {"a": Grant(1, ("w1", "w1"))})
    assert Counter(grants["b"].workers) == {"w1": 1, "w2": 3}


def test_load_is_a_share_of_a_workers_slots():
    fleet = {"small": Resources(2, 100), "large": Resources(6, 100)}
    assert workers_for(Claim(1, 4), fleet) == {"small": 1, "large": 3}


def test_a_slot_needs_its_memory():
    fleet = {"w1": Resources(4, 40), "w2": Resources(4, 100)}
    assert workers_for(Claim(1, 4, slot_bytes=30), fleet) == {"w1": 1, "w2": 3}


def test_a_claim_that_does_not_fit_gets_nothing_and_says_what_it_lacks():
    grants = allocate(FLEET, {"a": Claim(1, 9), "b": Claim(1, 8)}, {})
    assert grants["a"] == Grant(1, lacking="1 more free slot (9 wanted, 8 free on 2 workers)")
    assert len(grants["b"].workers) == 8


def test_a_lack_of_memory_is_named():
    grant = allocate(FLEET, {"a": Claim(1, 3, slot_bytes=60)}, {})["a"]
    assert grant.lacking.startswith("1 more free slot with 60")


def test_the_older_claim_is_served_first():
    grants = allocate(FLEET, {"old": Claim(1, 5), "new": Claim(1, 5)}, {})
    assert grants["old"].workers and grants["new"].lacking


def test_a_grant_stands_until_its_claim_changes_or_a_worker_goes():
    earlier = {"a": Grant(1, ("w1", "w1"))}
    assert allocate(FLEET, {"a": Claim(1, 2)}, earlier) == earlier
    assert allocate(FLEET, {"a": Claim(2, 2)}, earlier)["a"].workers == ("w1", "w2")
    assert allocate({"w2": Resources(4, 0)}, {"a": Claim(1, 2)}, earlier)["a"].workers == (
        "w2",
        "w2",
    )


def test_only_a_pipelines_own_next_attempt_may_reuse_its_slots():
    rescaling = Claim(2, 8, occupied=("w1",) * 4)
    assert workers_for(rescaling) == {"w1": 4, "w2": 4}
    grants = allocate(FLEET, {"b": Claim(1, 5), "a": rescaling}, {})
    assert grants["b"].lacking


def test_the_current_and_the_next_attempt_are_not_counted_twice():
    claims = {"a": Claim(2, 3, 10, occupied=("w1", "w1"), occupied_slot_bytes=15)}
    free = free_resources(FLEET, claims, {"a": Grant(2, ("w1", "w2", "w2"))})
    assert free == {"w1": Resources(2, 70), "w2": Resources(2, 80)}


def test_a_claim_for_the_running_layout_holds_no_other_slots():
    after_a_refused_rescale = Claim(3, 4, occupied=("w1",) * 4)
    grants = allocate(FLEET, {"a": after_a_refused_rescale, "b": Claim(1, 4)}, {})
    assert (grants["a"].workers, grants["b"].workers) == (("w1",) * 4, ("w2",) * 4)
