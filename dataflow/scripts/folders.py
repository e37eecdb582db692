"""Which files of a folder are pipelines, and the request that makes a server run one."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.scripts.files import ScriptFiles, read_script
from tailrace.dataflow.scripts.outline import Outline, include_name


@dataclass(frozen=True)
class PipelineFile:
    """A script that stands for the pipeline of its name."""

    path: Path
    script: ScriptFiles | UsageError
    """An error if it cannot be read."""

    @property
    def name(self) -> str:
        return self.path.stem

    def request(self) -> dict[str, Any]:
        """Return the fields of a REST request that come from the files, or raise the error."""
        if isinstance(script := self.script, UsageError):
            raise script
        udfs = [{"name": name, "source": source} for name, source in script.udfs.items()]
        files = {key: it for key, it in (("includes", script.includes), ("udfs", udfs)) if it}
        return script.flags.settings | {"query": script.text, "variables": script.variables} | files


def sql_files(folder: Path) -> list[Path]:
    """Return a folder's own SQL files, without hidden ones and those of its subfolders."""
    try:
        found = sorted(folder.iterdir())
    except OSError as error:
        raise UsageError(f"Cannot read {folder}: {error.strerror}.") from None
    return [each for each in found if each.suffix.lower() == ".sql" and each.name[0] != "."]


def pipeline_files(
    paths: Sequence[Path], variables: Mapping[str, str] | None = None
) -> list[PipelineFile]:
    """Read the files, and leave out those with nothing to run and those that another includes."""
    found, included = [], set[str]()
    for path in paths:
        try:
            script = _read(path, variables or {})
        except UsageError as error:
            found.append(PipelineFile(path, error))
            continue
        if not _only_defines(script):
            found.append(PipelineFile(path, script))
            own = {os.path.realpath(path.parent / name) for name in script.includes}
            # Files that include each other must stay, for the compiler to refuse the cycle.
            included |= set() if os.path.realpath(path) in own else own
    return [each for each in found if os.path.realpath(each.path) not in included]


def _read(path: Path, variables: Mapping[str, str]) -> ScriptFiles:
    """A script gets only the variables that it names, so that no other is an edit, or is stored."""
    script = ScriptFiles.read(read_script(path), str(path))
    for name, value in variables.items():
        if any(f"${{{name}}}" in text for text in _texts(script)):
            script.variables[name] = value
    return script


def _only_defines(script: ScriptFiles) -> bool:
    """An included file that is missing might have had an INSERT."""
    outlines = {name: Outline.of(text) for name, text in script.includes.items()}
    return all(
        outline.only_defines
        and all(include_name(name, path) in script.includes for path in outline.includes)
        for name, outline in (outlines | {"": Outline.of(script.text)}).items()
    )


def _texts(script: ScriptFiles) -> Iterable[str]:
    return script.text, *script.includes.values()
