"""Expected rows against actual ones, in any order, and the difference in words."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tailrace.testing.values import JsonText, Row

_LINES_OF_A_KIND = 20
# A sum of floats depends on the order of its terms.
_FLOAT_TOLERANCE = 1e-9
_BARE_TEXT = re.compile(r"(?!(null|true|false)$)[^\W\d][\w./-]*( [\w./-]+)*", re.IGNORECASE)


def difference(expected: Sequence[Row], actual: Sequence[Row], key: Sequence[str] = ()) -> str:
    """Describe how the rows differ, or return "" if they pair up on the expected columns."""
    owners = _match(expected, actual)
    matched = set(owners.values())
    missing = [row for n, row in enumerate(expected) if n not in matched]
    unexpected = sorted((row for n, row in enumerate(actual) if n not in owners), key=show)
    if not (missing or unexpected):
        return ""
    changed = []
    for wanted in missing[:_LINES_OF_A_KIND]:
        if (found := _nearest(wanted, unexpected, key)) is not None:
            missing.remove(wanted)
            changed.append(_change(wanted, unexpected.pop(found)))
    lines = [
        *_listed("changed", changed),
        *_listed("missing", [show(row) for row in missing]),
        *_listed("unexpected", [show(row) for row in unexpected]),
    ]
    counts = f"expected {len(expected):,}, found {len(actual):,}, of which {len(owners):,} match"
    return "\n".join([counts, *lines])


def show(value: Any) -> str:
    """Write a value as a test file would."""
    match value:
        case dict():
            return "{" + ", ".join(f"{show(k)}: {show(v)}" for k, v in value.items()) + "}"
        case [tuple(), *_]:
            return show(dict(value))
        case list():
            return "[" + ", ".join(map(show, value)) + "]"
        case None | bool():
            return json.dumps(value)
        case bytes():
            return "'" + "".join(f"\\x{byte:02X}" for byte in value) + "'"
        case str() if not _BARE_TEXT.fullmatch(value):
            return json.dumps(value, ensure_ascii=not value.isprintable())
    return str(value)


def _same(wanted: Any, found: Any) -> bool:
    match wanted, found:
        case float(), float():
            both_nan = math.isnan(wanted) and math.isnan(found)
            return both_nan or math.isclose(wanted, found, rel_tol=_FLOAT_TOLERANCE)
        case JsonText(), str():
            try:
                return _same(json.loads(wanted), json.loads(found))
            except ValueError:
                return False
        case dict(), dict():
            return wanted.keys() == found.keys() and _fits(wanted, found)
        case [tuple(), *_], [tuple(), *_]:
            return _same(dict(wanted), dict(found))
        case list(), list():
            return len(wanted) == len(found) and all(map(_same, wanted, found))
    return isinstance(wanted, bool) == isinstance(found, bool) and bool(wanted == found)


def _fits(wanted: Row, found: Row) -> bool:
    return all(_same(value, found.get(name)) for name, value in wanted.items())


def _match(expected: Sequence[Row], actual: Sequence[Row]) -> dict[int, int]:
    """The largest pairing, as the expected row of each actual one that has any."""
    owners: dict[int, int] = {}
    free: dict[tuple[str, ...], dict[str, list[int]]] = {}
    unpaired = []
    for number, row in enumerate(expected):
        if (names := tuple(row)) not in free:
            free[names] = defaultdict(list)
            for place, each in enumerate(actual):
                free[names][repr([each.get(name) for name in names])].append(place)
        equal = free[names][repr(list(row.values()))]
        while equal and equal[-1] in owners:
            equal.pop()
        if equal:
            owners[equal.pop()] = number
        else:
            unpaired.append(number)

    # A row that names few columns may have taken the only match of one that names more.
    def make_room(number: int, tried: set[int]) -> bool:
        for place, row in enumerate(actual):
            if place not in tried and _fits(expected[number], row):
                tried.add(place)
                if place not in owners or make_room(owners[place], tried):
                    owners[place] = number
                    return True
        return False

    for number in unpaired:
        make_room(number, set())
    return owners


def _nearest(wanted: Row, rows: Sequence[Row], key: Sequence[str]) -> int | None:
    """The row with its key, or else the one that has most of its values, if that is half."""
    is_keyed = bool(key) and wanted.keys() >= set(key)
    names = key if is_keyed else list(wanted)
    scores = [sum(_same(wanted[name], row.get(name)) for name in names) for row in rows]
    best = max(scores, default=0)
    return scores.index(best) if best >= len(names) / (1 if is_keyed else 2) else None


def _change(wanted: Row, found: Row) -> str:
    differing = [name for name in wanted if not _same(wanted[name], found.get(name))]
    lines = [show({name: wanted[name] for name in wanted if name not in differing})]
    lines += [f"{n}: expected {show(wanted[n])}, found {show(found.get(n))}" for n in differing]
    return f"\n{'':16}".join(lines)


def _listed(label: str, texts: list[str]) -> list[str]:
    lines = [f"  {label:12}{text}" for text in texts[:_LINES_OF_A_KIND]]
    if more := texts[_LINES_OF_A_KIND:]:
        lines.append(f"  and {len(more):,} more {label}")
    return lines
