"""`Client.apply`: checks a set of scripts against a server, and then makes the changes."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypedDict, cast

from tailrace.client.folder_ids import folder_id_of
from tailrace.client.polling import Poller
from tailrace.dataflow.errors import ConflictError, NotFoundError, UsageError
from tailrace.dataflow.scripts.folders import PipelineFile, pipeline_files, sql_files
from tailrace.results import Effect, Status

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Change(TypedDict):
    """What `apply` does to one pipeline."""

    name: str
    action: Literal["submit", "update", "stop", "start", "await", "leave", "delete"]
    changed: list[str]
    """The files, variables and settings that differ."""
    notes: list[str]
    effect: Effect | None
    """What an update does to the state."""
    refusal: str | None
    """Why it cannot be done. Then nothing is done to any pipeline."""
    status: Status | None


class Application:
    """One `apply`. Making it reads the files, `plan` changes nothing, and `carry_out` acts."""

    def __init__(
        self,
        call: Callable[[str, str, dict[str, Any] | None], Any],
        paths: Paths,
        *,
        variables: Mapping[str, str] | None,
        prune: bool,
        folder_id: str | None,
        options: Mapping[str, bool],
    ) -> None:
        """`call` sends a request, given its method, its pipeline's name and its body.

        `options` are the fields of each request that say how an update may treat state.
        """
        self._call, self._prune, self._options = call, prune, options
        self._accepts_losses = options["allow_state_loss"]
        self._id_of = cache(lambda folder: folder_id or folder_id_of(folder))
        given = [Path(paths)] if isinstance(paths, str | os.PathLike) else [*map(Path, paths)]
        self._folders = [path for path in given if path.is_dir()]
        if prune and not self._folders:
            _check_exist(given)
            raise UsageError("--prune compares the server with a whole folder, so give a folder.")
        self._paths = _sql_files(given)
        self._files: dict[str, PipelineFile] = {}
        for file in pipeline_files(self._paths, variables):
            if (first := self._files.setdefault(file.name, file)) is not file:
                raise UsageError(
                    f"{first.path} and {file.path} would both be the pipeline {file.name}. "
                    "Rename one of them."
                )
        self._check_has_pipelines(given)

    def plan(self, origins: Mapping[str, str]) -> list[Change]:
        """Check every script on the server. `origins` has the folder id of each pipeline."""
        changes = [self._checked(file) for file in self._files.values()]
        own = {self._id_of(folder) for folder in self._folders}
        # A file that is still there may have been emptied by mistake.
        present = {path.stem: path for path in self._paths}
        for name in (n for n, folder in origins.items() if folder in own and n not in self._files):
            if name in present:
                note = f"{present[name]} is not a pipeline now. Only its removal deletes this one."
                changes.append(_change(name, "leave", notes=[note]))
            elif self._prune:
                changes.append(_change(name, "delete", notes=["Its script is gone."]))
            else:
                note = "Its script is gone. --prune would delete it."
                changes.append(_change(name, "leave", notes=[note]))
        return changes

    def carry_out(self, change: Change, poller: Poller, wait: bool) -> Change:
        """Make one planned change, and with `wait` see it take effect."""
        name = change["name"]
        if change["action"] == "delete":
            with contextlib.suppress(NotFoundError):
                self._call("DELETE", name, None)
            return change
        if name not in self._files:
            return change
        seen = change["status"]["version"] if change["status"] else 0
        # Relative paths stay as they were submitted, whichever checkout applies the script next.
        folder = None if seen else os.getcwd()
        done = self._put(self._files[name], expected_version=seen, base_folder=folder)
        if (status := done["status"]) and done["action"] != "leave":
            switched = poller.switched(status, wait and done["action"] != "stop")
            done["status"] = poller.steady(switched, wait)
        return done

    def _checked(self, file: PipelineFile) -> Change:
        exists = True
        try:
            try:
                self._call("GET", file.name, None)
            except NotFoundError:
                exists = False
            change = self._put(file, dry_run=True, base_folder=None if exists else os.getcwd())
        except (UsageError, ConflictError) as error:
            return _change(file.name, "update" if exists else "submit", refusal=str(error))
        if (effect := change["effect"]) and effect["losses"] and not self._accepts_losses:
            change["refusal"] = f"It would lose state. {effect['advice']}"
        return change

    def _put(self, file: PipelineFile, **fields: object) -> Change:
        place = {"filename": str(file.path), "folder": self._id_of(file.path.parent)}
        body = {**file.request(), **place, **self._options, **fields}
        return _change(file.name, **self._call("PUT", file.name, body))

    def _check_has_pipelines(self, given: list[Path]) -> None:
        """An empty folder is likely a wrong path or a failed checkout, so it prunes nothing."""
        filled = {file.path.parent.resolve() for file in self._files.values()}
        empty = [each for each in self._folders if self._prune and each.resolve() not in filled]
        if empty or not self._files:
            advice = " To remove its last pipeline, use `tailrace delete`." if self._prune else ""
            raise UsageError(
                f"There is no script with an INSERT in {', '.join(map(str, empty or given))}. "
                f"Subfolders are not searched.{advice}"
            )


def _sql_files(given: list[Path]) -> list[Path]:
    """A file that is given twice counts once."""
    _check_exist(given)
    files = [file for path in given for file in (sql_files(path) if path.is_dir() else [path])]
    return list({file.parent.resolve() / file.name: file for file in files}.values())


def _check_exist(given: list[Path]) -> None:
    if not given:
        raise UsageError("Give a script, or a folder of scripts.")
    if missing := [path for path in given if not path.exists()]:
        raise UsageError(f"There is no file or folder {missing[0]}.")


def _change(name: str, action: str, **fields: Any) -> Change:
    blank: dict[str, Any] = {
        "changed": [],
        "notes": [],
        "effect": None,
        "refusal": None,
        "status": None,
    }
    return cast(Change, {"name": name, "action": action, **blank, **fields})
