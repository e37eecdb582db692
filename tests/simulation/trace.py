"""What happened in a run, and what must not."""

from collections import Counter
from dataclasses import fields, is_dataclass

from google.protobuf.message import Message

from tailrace.controller.protocol.events import Latest
from tailrace.controller.protocol.records import Backfill, Record, Settings
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.control_pb2 import Deploy, Failure, Job, Order, Report


class Violation(BaseException):
    """A broken rule. It is no Exception, which the code under test would recover from."""

    def __init__(self, rule, message):
        super().__init__(f"[{rule}] {message}")
        self.rule = rule


def require(condition, rule, message):
    if not condition:
        raise Violation(rule, message)


class Trace:
    """The log of a simulation, and counts of the situations that it reached."""

    def __init__(self, clock):
        self.reached = Counter()
        self._clock = clock
        self._entries = []

    def note(self, *parts):
        self._entries.append((self._clock.now, parts))

    def reach(self, situation, *parts):
        self.reached[situation] += 1
        self.note(f"** {situation}", *parts)

    def lines(self, count=0):
        """The last `count`, or all."""
        return [
            f"{time:8.3f} {' '.join(map(_describe, parts))}"
            for time, parts in self._entries[-count:]
        ]


def _describe(value):
    match value:
        case Order() | Report():
            kind = value.WhichOneof("kind")
            body = getattr(value, kind)
            detail = _describe(body) if kind == "failure" else getattr(body, "checkpoint", "")
            return f"{kind}({detail})@{value.attempt}"
        case Manifest():
            return f"checkpoint {value.checkpoint} of {value.lineage}"
        case Latest():
            return f"latest is {'committed' if value.is_committed else 'pending'}"
        case Job():
            return value.lineage
        case Deploy.Slot():
            return value.worker
        case Failure():
            return repr(value.message)
        case Message():
            return type(value).__name__
        case Settings():
            more = f"{value.schedule or ''} {_describe(value.branch or '')}".strip()
            return f"v{value.version} x{value.parallelism} {more}".strip()
        case Backfill():
            return " ".join([value.id, *["paused"] * value.is_paused, value.outcome or ""]).strip()
        case Record():
            run = value.runs.run
            runs = f", run {run.id} {run.result}" if run else ""
            more = f"{runs}, backfill {_describe(value.backfill)}" if value.backfill else runs
            return f"{value.status}, to {value.intent}, {_describe(value.settings)}{more}"
        case tuple():
            return f"[{' '.join(map(_describe, value))}]"
    if is_dataclass(value):
        parts = (getattr(value, field.name) for field in fields(value))
        return f"{type(value).__name__}({', '.join(_describe(p) for p in parts if p is not None)})"
    return str(value)
