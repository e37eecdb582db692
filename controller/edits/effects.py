"""Works out the effects of an edit, with or without a backfill, and refuses one that has losses."""

import enum
from dataclasses import replace

from tailrace.controller.edits.assessment import Assessment, Edit
from tailrace.controller.edits.backfills import lost_versions, plan_backfill, why_no_history
from tailrace.controller.edits.migration import match_checkpoint
from tailrace.controller.edits.state_matching import Matching, inherit_fingerprints
from tailrace.controller.edits.switching import with_backfill
from tailrace.dataflow.errors import ConflictError
from tailrace.dataflow.plan.queries import state_names
from tailrace.dataflow.secrets.sealing import with_secrets_of
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Plan
from tailrace.workflows.definition import lost_outputs


class Rebuild(enum.Enum):
    """How much of its state an edit may compute from the sources' history."""

    NOTHING = enum.auto()
    WHAT_IT_NEEDS = enum.auto()
    EVERYTHING = enum.auto()

    @classmethod
    def of(cls, *, backfills: bool, rebuilds: bool = False) -> "Rebuild":
        """What --backfill or a rebuild asks for."""
        return cls.EVERYTHING if rebuilds else cls.WHAT_IT_NEEDS if backfills else cls.NOTHING


def assess(
    before: Manifest | Plan,
    plan: Plan,
    *,
    keep_state: bool = False,
    current: Plan | None = None,
    rebuild: Rebuild = Rebuild.NOTHING,
) -> Edit:
    """Describe the edit that leads from a checkpoint, or from a running plan, to `plan`.

    Every source of a running plan counts as having given rows. `current` is the plan that was last
    stored, which may have taken no checkpoint yet. What --keep-state allowed for it stays allowed.
    """
    plan = Plan.FromString(plan.SerializeToString())
    before = with_secrets_of(plan, before)
    earlier = before.plan if isinstance(before, Manifest) else before
    if rebuild is not Rebuild.EVERYTHING:
        inherit_fingerprints(plan, earlier)
        inherit_fingerprints(plan, current or Plan())
    if isinstance(before, Manifest):
        matching = match_checkpoint(before, plan, keep_state=keep_state)
    else:
        matching = Matching(before, plan, set(state_names(before)), keep_state=keep_state)
    if rebuild is Rebuild.NOTHING:
        edit = Assessment(matching).edit()
        if edit.losses:
            left = _with_backfill(matching, plan, Rebuild.WHAT_IT_NEEDS).losses
            stay = (any(each.startswith(loss) for each in left) for loss in edit.losses)
            edit = replace(edit, could_backfill=not all(stay))
    else:
        edit = _with_backfill(matching, plan, rebuild)
        if rebuild is Rebuild.WHAT_IT_NEEDS and edit.backfill and not edit.losses:
            edit = replace(edit, could_skip_backfill=not Assessment(matching).edit().losses)
    for lost in lost_outputs(earlier, plan):
        edit.dropped.append(lost)
        edit.losses.append(f"{lost} would be deleted.")
    return edit


def _with_backfill(matching: Matching, plan: Plan, rebuild: Rebuild) -> Edit:
    """Describe the edit as it will be at the switch, when the backfill's state is there."""
    backfill = plan_backfill(matching, plan, rebuilds=rebuild is Rebuild.EVERYTHING)
    if backfill is None:
        new = matching.new
        if rebuild is Rebuild.EVERYTHING and any(matching.has_rows(new, n) for n in new.stateful):
            reasons = filter(None, (why_no_history(each.source, plan) for each in new.sources))
            raise ConflictError(f"No state can be rebuilt. {' '.join(reasons)}")
        return Assessment(matching, may_backfill=True).edit()
    both, _ = with_backfill(matching.old.plan, backfill, "0")
    started = {*matching.started, *(node.source.state_name for node in backfill.nodes)}
    ended = {*matching.ended, *_read_to_their_end(matching, backfill)}
    switching = Matching(both, plan, started, keep_state=matching.keep_state, ended=ended)
    edit = replace(Assessment(switching, may_backfill=True).edit(), backfill=backfill)
    edit.lose_history(lost_versions(backfill))
    return edit


def _read_to_their_end(matching: Matching, backfill: Plan) -> list[str]:
    """The new bounded tables, unless the pipeline seems to leave windows open between its runs."""
    if not matching.ended and all(node.source.bounded for node in matching.old.sources):
        return []
    sources = (node.source for node in backfill.nodes)
    return [each.state_name for each in sources if each.bounded and not each.is_replayed]


def advice_on(edit: Edit, others: str) -> str:
    """Say how to go on after an edit is refused. `others` are the ways on beside --backfill."""
    if edit.could_backfill:
        return f"Add --backfill, which computes what is missing from the sources. Or {others}"
    if edit.could_skip_backfill:
        return f"Leave out --backfill, to keep the state and not read the history. Or {others}"
    return others[0].upper() + others[1:]


def refuse_losses(name: str, losses: list[str], advice: str) -> None:
    """Raise ConflictError if an edit of this pipeline has losses. `advice` says how to go on."""
    if listed := "".join(f"  - {loss}\n" for loss in losses):
        raise ConflictError(
            f"This change to the pipeline {name} loses state:\n{listed}"
            f"Nothing was changed. {advice}"
        )
