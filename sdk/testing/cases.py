"""A YAML test file: its tests and their steps, checked for form, and carried out on a Pipeline.

The file is read as mappings, lists and text, each with its place. YAML's own guesses at types are
unused: they make false of the country NO, and 8 of the code 010.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeVar

import yaml

from tailrace.compiler import CompileError
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.text import valid_text
from tailrace.testing.errors import (
    MismatchError,
    PipelineFailedError,
    Placed,
    PlacedError,
    mistake,
    one_of,
)
from tailrace.testing.pipeline import Pipeline
from tailrace.testing.values import Text, list_of

_MOST_BYTES = 1 << 20
# With aliases, a small file can stand for any number of values.
_MOST_VALUES, _MOST_DEPTH = 500_000, 40
_TOO_DEEP = f"Values are nested more than {_MOST_DEPTH} deep, or hold themselves."
_TAG = "tag:yaml.org,2002:"

_P = TypeVar("_P", bound=Placed)

SUFFIXES = (".test.yaml", ".test.yml")

_SETTINGS = ("script", "set", "udfs", "columns", "stages", "parallelism")
_FOR_EACH_TABLE = ("give", "delete", "watermark", "expect", "expect_changes")
_STEPS = (*_FOR_EACH_TABLE, "expect_rejects", "end", "checkpoint", "crash", "rescale", "update")
_FLAGS = ("allow_state_loss", "keep_state")
_SKIPPED_FOLDERS = ("node_modules", "site-packages")

_Action = Callable[[Pipeline], object]


class Table(Placed, dict[str, Any]):
    """A YAML mapping, with its place in the file."""


class Items(Placed, list[Any]):
    """A YAML list, with its place in the file."""


class _ShallowLoader(yaml.SafeLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > _MOST_DEPTH:
            raise RecursionError
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def read_document(path: Path) -> Any:
    """Read a YAML file as Tables, Items and Text."""
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise PlacedError(f"{path}: It is over 1 MiB. Split it, or write the test in Python.")
        root = yaml.compose(content, _ShallowLoader)
    except OSError as error:
        raise PlacedError(f"{path}: Cannot read it: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        reason = ": ".join(filter(None, (error.context, error.problem)))
        reason += ". Indent with spaces, not tabs" * ("'\\t'" in reason)
        if (at := content.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            line = content.count(b"\n", 0, at) + 1
            reason += f". Line {line} has a no-break space, which YAML does not take for a space"
        raise PlacedError(f"{_place(path, error.problem_mark)}: Not YAML: {reason}.") from None
    except yaml.YAMLError:
        raise PlacedError(f"{path}: It is not plain UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise PlacedError(f"{path}: {_TOO_DEEP}") from None
    return root and _Reader(path).value(root, 0)


def _place(path: Path, mark: Any) -> str:
    return f"{path}:{mark.line + 1}:{mark.column + 1}"


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._count = 0

    def value(self, node: yaml.Node, depth: int) -> Any:
        self._count += 1
        if depth > _MOST_DEPTH:
            raise mistake(_TOO_DEEP, self._placed(Items(), node))
        if self._count > _MOST_VALUES:
            raise PlacedError(f"{self._path}: It stands for over {_MOST_VALUES:,} values.")
        if not node.tag.startswith(_TAG):
            raise mistake("Put text that starts with ! in quotes.", self._placed(Items(), node))
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return self._placed(Items(self.value(each, depth + 1) for each in node.value), node)
        return None if node.tag == f"{_TAG}null" else self._text(node)

    def _text(self, node: yaml.Node) -> Text:
        if not isinstance(node, yaml.ScalarNode):
            raise mistake("A key must be a name.", self._placed(Items(), node))
        text = self._placed(Text(node.value), node)
        if valid_text(text) != text:
            raise mistake("This escape is no character. Type the character itself.", text)
        text.is_quoted = node.style is not None
        return text

    def _mapping(self, node: yaml.MappingNode, depth: int) -> Table:
        own, merged = self._placed(Table(), node), dict[str, Any]()
        for key_node, value_node in node.value:
            key, value = self._text(key_node), self.value(value_node, depth)
            if key_node.tag == f"{_TAG}merge":
                for base in reversed(value if isinstance(value, Items) else [value]):
                    if not isinstance(base, Table):
                        raise mistake("<< takes a mapping, or a list of them.", base, key)
                    merged |= base
            elif key in own:
                raise mistake(f"The key '{key}' appears twice. Remove one.", key)
            else:
                own[key] = value
        own.update({key: value for key, value in merged.items() if key not in own})
        return own

    def _placed(self, value: _P, node: yaml.Node) -> _P:
        value.place = _place(self._path, node.start_mark)
        return value


@dataclass(frozen=True)
class Case:
    """One test of a YAML file."""

    name: Text
    settings: dict[str, Any]
    """Pipeline's arguments."""
    steps: list[tuple[Text, _Action]]
    fails_with: Text | None

    def run(self) -> None:
        """Run the test. Raise MismatchError if it fails, and UsageError if it is malformed."""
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
    """Find test files. A folder stands for those under it, and a script for its own."""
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
    """Read the tests of one YAML file."""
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
