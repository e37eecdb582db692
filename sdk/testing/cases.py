"""A test file: its tests and their steps, checked for form, and carried out on a Pipeline."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from typing import Any

from tailrace.compiler import CompileError
from tailrace.dataflow.errors import UsageError
from tailrace.testing.document import Items, Table, read_document
from tailrace.testing.errors import (
    MismatchError,
    PipelineFailedError,
    PlacedError,
    mistake,
    one_of,
)
from tailrace.testing.pipeline import Pipeline
from tailrace.testing.values import Text, list_of

SUFFIXES = (".test.yaml", ".test.yml")

_SETTINGS = ("script", "set", "udfs", "columns", "stages", "parallelism")
_FOR_EACH_TABLE = ("give", "delete", "watermark", "expect", "expect_changes")
_STEPS = (*_FOR_EACH_TABLE, "expect_rejects", "end", "checkpoint", "crash", "rescale", "update")
_FLAGS = ("allow_state_loss", "keep_state")
_SKIPPED_FOLDERS = ("node_modules", "site-packages")

_Action = Callable[[Pipeline], object]


@dataclass(frozen=True)
class Case:
    name: Text
    settings: dict[str, Any]
    """Pipeline's arguments."""
    steps: list[tuple[Text, _Action]]
    fails_with: Text | None

    def run(self) -> None:
        """Raises MismatchError if it fails, and UsageError for a mistake in it or its script."""
        try:
            with _at(self.name):
                pipeline = Pipeline(**self.settings)
            with pipeline:
                for step, action in self.steps:
                    with _at(step):
                        action(pipeline)
                with _at(self.steps[-1][0]):
                    pipeline.checkpoint()  # The last rows may yet fail it.
        except PipelineFailedError as error:
            if self.fails_with is None or self.fails_with not in str(error.__cause__):
                wanted = f"\nIt should have said: {self.fails_with}" if self.fails_with else ""
                raise MismatchError(f"{error}{wanted}") from None
        else:
            if self.fails_with:
                raise MismatchError(f"{self.fails_with.place}: The pipeline did not fail.")


@contextlib.contextmanager
def _at(step: Text) -> Iterator[None]:
    try:
        yield
    except (PlacedError, CompileError):
        raise
    except UsageError as error:
        raise mistake(str(error), step) from None
    except MismatchError as error:
        raise MismatchError(f"{step.place}: {error}") from None
    except PipelineFailedError as error:
        raise PipelineFailedError(f"{step.place}: The pipeline failed. {error}") from error


def find_files(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for the test files under it, and a script for its own."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"There is no file or folder {path}.")
        if path.is_dir():
            here = list(_files_under(path))
        elif path.suffix == ".sql":
            here = [each for each in map(path.with_suffix, SUFFIXES) if each.exists()]
        else:
            here = [path]
        if not here:
            raise UsageError(
                f"No tests found for {path.absolute()}. Those of NAME.sql are beside it, "
                "in NAME.test.yaml. `tailrace init DIR` writes an example."
            )
        found += here
    return list({os.path.realpath(path): path for path in found}.values())


def _files_under(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(n for n in folders if n[0] != "." and n not in _SKIPPED_FOLDERS)
        names = (n for n in sorted(files) if n.lower().endswith(SUFFIXES) and n[0] != ".")
        yield from (Path(folder, name) for name in names)


def read_cases(path: Path) -> list[Case]:
    if not isinstance(document := read_document(path), Table):
        raise PlacedError(f"{path}: It has no tests. List them under `tests:`.")
    top = _keyed(document, (*_SETTINGS, "tests"), "A test file")
    script = re.sub(r"(\.test)?\.[^.]*$", "", path.name, flags=re.IGNORECASE) + ".sql"
    shared = _settings(top, path.parent, {"script": path.parent / script})
    cases = [_case(each, path.parent, shared) for each in _listed(top, "tests", document)]
    names: set[str] = set()
    for case in cases:
        if case.name in names:
            raise mistake("Another test has this name.", case.name)
        names.add(case.name)
    return cases


def _case(written: Any, folder: Path, shared: dict[str, Any]) -> Case:
    given = _keyed(written, ("name", "steps", "fails_with", *_SETTINGS), "A test")
    name = _text(given.get("name"), "A test's name", written)
    steps = [step for each in _listed(given, "steps", written) for step in _steps(each, folder)]
    fails_with = (
        _text(given["fails_with"], "fails_with", written) if "fails_with" in given else None
    )
    if not (fails_with or any(step.lower().startswith("expect") for step, _ in steps)):
        raise mistake(
            "This test expects nothing. Add a step expect, expect_changes or expect_rejects.", name
        )
    return Case(name, _settings(given, folder, shared), steps, fails_with)


def _settings(given: Table, folder: Path, shared: dict[str, Any]) -> dict[str, Any]:
    found = dict(shared)
    if "script" in given:
        found["script"] = folder / _text(given["script"], "script", given)
    if "udfs" in given:
        files = given["udfs"] if isinstance(given["udfs"], Items) else [given["udfs"]]
        found["udfs"] = [folder / _text(each, "A UDF file", given) for each in files]
    if "parallelism" in given:
        found["parallelism"] = _count(given["parallelism"], "parallelism", given)
    for key, argument in (("set", "variables"), ("columns", "columns"), ("stages", "stages")):
        if key in given:
            values = _mapping(given[key], key, given)
            for name, value in values.items():
                if key == "stages":
                    _mapping(value, f"The stages of {name}", name)
                elif value != "":
                    _text(value, name, name)
            found[argument] = found.get(argument, {}) | values
    return found


def _steps(written: Any, folder: Path) -> list[tuple[Text, _Action]]:
    if isinstance(written, Text):
        step, value = written, None
    elif len(_mapping(written, "A step", None)) == 1:
        [(step, value)] = written.items()
    else:
        raise mistake("Start each step with its own dash, and indent what it takes.", [*written][1])
    kind = one_of(step, _STEPS, "step")
    if kind in _FOR_EACH_TABLE:
        tables = _mapping(value, f"What follows {kind}", step, "each table's name")
        return [(step, _table_action(kind, table, each)) for table, each in tables.items()]
    if kind == "expect_rejects":
        arguments: list[Any] = [list_of(value, "The rejects", step)]
    elif kind == "rescale":
        arguments = [_count(value, kind, step)]
    elif kind == "update":
        return [(step, _update(value, folder, step))]
    elif kind == "end":
        names = value if isinstance(value, Items) else [] if value is None else [value]
        arguments = [_text(name, "A table's name", step) for name in names]
    elif value is None:
        arguments = []
    else:
        raise mistake(f"The step {kind} takes nothing. Write `- {kind}`.", step)
    return [(step, methodcaller(kind, *arguments))]


def _table_action(kind: str, table: str, value: Any) -> _Action:
    if kind == "expect_changes":
        advice = "inserted, deleted or both"
        changes = {} if value == [] else _mapping(value, f"The changes to {table}", table, advice)
        rows = {one_of(key, ("inserted", "deleted"), "key"): changes[key] for key in changes}
        return methodcaller(kind, table, **rows)
    if kind != "watermark":
        list_of(value, f"The rows of {table}", table)
    return methodcaller(kind, table, value)


def _update(value: Any, folder: Path, step: Text) -> _Action:
    if isinstance(value, Text):
        return methodcaller("update", (folder / value).absolute())
    given = _keyed(
        _mapping(value, "An update", step), ("script", "set", "udfs", *_FLAGS), "An update"
    )
    arguments = _settings(given, folder.absolute(), {})
    for flag in given.keys() & set(_FLAGS):
        arguments[flag] = one_of(given[flag], ("true", "false"), "value") == "true"
    return methodcaller("update", **arguments)


def _mapping(value: Any, what: str, near: object, keys: str = "names") -> Table:
    if not (isinstance(value, Table) and value):
        raise mistake(f"{what} must be a mapping, with {keys} as keys.", value, near)
    return value


def _keyed(value: Any, known: Iterable[str], what: str) -> Table:
    keyed, given = Table(), _mapping(value, what, None)
    keyed.place = given.place
    for key in given:
        if (name := one_of(key, known, "key", f"{what} has")) in keyed:
            raise mistake(f"The key '{name}' appears twice. Remove one.", key)
        keyed[name] = given[key]
    return keyed


def _listed(given: Table, key: str, near: object) -> Items:
    if not (isinstance(items := given.get(key), Items) and items):
        raise mistake(f"This needs `{key}:`, with a list of one or more.", items, near)
    if any(item is None for item in items):
        raise mistake(f"One of these {key} is empty.", items)
    return items


def _text(value: Any, what: str, near: object) -> Text:
    if not (isinstance(value, Text) and value):
        raise mistake(f"{what} must be given, as text.", value, near)
    return value


def _count(value: Any, what: str, near: object) -> int:
    if not (isinstance(value, Text) and re.fullmatch("[0-9]{1,6}", value)):
        raise mistake(f"{what} takes a whole number.", value, near)
    return int(value)
