"""Writes a TypedDict for each model that the server sends to `Client`.

They go to the file given, sdk/results.py by default.

A generator that reads the OpenAPI document would make each field with a default optional, although
the server always sends it, and would repeat inherited fields.
"""

import dataclasses
import enum
import inspect
import subprocess
import sys
import types
import typing
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from tailrace.controller.protocol.records import Status
from tailrace.controller.server.routes import cluster, commands, preview, state
from tailrace.controller.views import history, status
from tailrace.worker.rejects.policy import REJECTS_SCHEMA
from tailrace.workflows import admin

ROOT = Path(__file__).parents[1]
# What `Client` methods return. The models that these refer to are found from them.
MODELS = [
    *(status.PipelineSummary, status.FullStatus, commands.Started, commands.Updated),
    *(history.VersionView, history.KeptCheckpoint, history.SetSavepoint),
    *(history.RunView, history.LogLine, cluster.Worker, cluster.Cluster),
    *(preview.Preview, state.StateListing, admin.WorkflowView, admin.InstanceView),
]
# Any other type has its model's name, without the suffix `View`.
NAMES = {
    "FullStatus": "Status",
    "KeptCheckpoint": "Checkpoint",
    "PreviewColumn": "Column",
    "StateListing": "State",
    "StepLoad": "Step",
}
# A type checker narrows a union of TypedDicts by `"key" in value` only if they are final.
FINAL = {"Checkpoint", "SetSavepoint"}
# Fields that the server leaves out when they are empty.
NOT_REQUIRED = {"End.warnings"}

HEADER = '''\
# Generated from the server's models by `make results`. Do not edit.
"""The types of what `Client` returns. At run time they are the REST API's plain dictionaries.

Times are ISO 8601 text.
"""

from typing import Any, Literal, NotRequired, TypedDict, final'''
PLAIN = {datetime: "str", types.NoneType: "None", Status: "StatusName"}

definitions: dict[str, str] = {}


def literal(values: typing.Iterable[str]) -> str:
    return f"Literal{[str(value) for value in values]}"


def annotation(hint: typing.Any) -> str:
    """Return the source text of a type, as it is once it has passed through JSON."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(annotation, arguments))
    if origin is typing.Literal:
        return literal(arguments)
    if origin in (list, tuple):
        return f"list[{annotation(arguments[0])}]"
    if origin in (dict, Mapping):
        return f"dict[str, {annotation(arguments[1])}]"
    if hint in PLAIN:
        return PLAIN[hint]
    if hint in (str, int, float, bool, typing.Any):
        return hint.__name__
    if issubclass(hint, enum.Enum):
        return literal(member.value for member in hint)
    return define(hint)


def define(model: type, prefix: str = "") -> str:
    """Define a model's TypedDict, after those that it needs, and return its name."""
    name = prefix + NAMES.get(model.__name__, model.__name__.removesuffix("View"))
    parents = [each for each in model.__bases__ if each not in (BaseModel, object)]
    bases = [define(each, "" if each in MODELS else "_") for each in parents] or ["TypedDict"]
    lines = ["@final"] if name in FINAL else []
    lines.append(f"class {name}({', '.join(bases)}):")
    if model.__doc__:
        lines += [f'    """{model.__doc__.splitlines()[0]}"""', ""]
    for field, hint in inspect.get_annotations(model).items():
        text = annotation(hint)
        if f"{model.__name__}.{field}" in NOT_REQUIRED:
            text = f"NotRequired[{text}]"
        lines.append(f"    {field}: {text}")
        if not dataclasses.is_dataclass(model) and (about := model.model_fields[field].description):
            lines.append(f'    """{about}"""')
    definitions.setdefault(name, "\n".join(lines))
    return name


def main() -> None:
    for model in MODELS:
        define(model)
    reject = ["class Reject(TypedDict):", '    """A late or bad row that was set aside."""', ""]
    reject += [f"    {column}: str" for column in REJECTS_SCHEMA.names]
    parts = [HEADER, f"StatusName = {literal(Status)}", *definitions.values(), "\n".join(reject)]
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", "sdk/results.py"]
    source = subprocess.check_output(command, input="\n\n".join(parts), text=True, cwd=ROOT)
    Path(sys.argv[1] if sys.argv[1:] else ROOT / "sdk/results.py").write_text(source)


if __name__ == "__main__":
    main()
