"""`serve --pipelines`: a folder's scripts, submitted or updated as any client would do it."""

import hashlib
import json
import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
from starlette.types import ASGIApp

from tailrace.controller.checkpoints.state_folder import check_name
from tailrace.controller.protocol.records import Settings
from tailrace.controller.server.api import PREFIX
from tailrace.controller.server.pipelines.registry import DEFAULT_MAX_RESTARTS
from tailrace.controller.store.database import Database
from tailrace.controller.store.loads import Load, last_load, note_load
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.network.rpc import bearer
from tailrace.dataflow.process.threads import run_in_own_thread
from tailrace.dataflow.scripts.files import ScriptFiles, read_script

logger = logging.getLogger(__name__)

# Each setting's type, and what it returns to when a script no longer gives it.
_SETTINGS: dict[str, tuple[type, object]] = {
    "parallelism": (int, None),
    "checkpoint_interval": (str, Settings.checkpoint_interval),
    "keep_checkpoints": (int, Settings.keep_checkpoints),
    "max_restarts": (int, DEFAULT_MAX_RESTARTS),
    "memory": (str, 0),
    "schedule": (str, "none"),
    "timezone": (str, "UTC"),
    "autoscale": (str, "off"),
    "autoscale_window": (str, Settings.autoscale_window),
    "replicas": (int, None),
}
_UNLESS_GIVEN = {name: default for name, (_, default) in _SETTINGS.items()} | {
    "udfs": [],
    "includes": {},
}
_NOT_RUNNING = ("Stopping", "Stopped", "Finished", "Failed")


async def load_scripts(folder: Path, app: ASGIApp, token: str, database: Database) -> None:
    """Submit or update each script in a folder. One that fails is logged, and skipped."""
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    headers, url = {"Authorization": bearer(token)}, f"http://server{PREFIX}"
    async with httpx.AsyncClient(transport=transport, base_url=url, headers=headers) as api:
        for file in sorted(folder.iterdir()):
            if file.suffix.lower() == ".sql" and not file.name.startswith("."):
                try:
                    if news := await _load(file, api, database):
                        logger.info("%s %s from %s.", news, file.stem, file)
                except (TailraceError, OSError, ValueError, SyntaxError) as error:
                    logger.error("%s was not loaded. %s", file, error)


async def _load(file: Path, api: httpx.AsyncClient, database: Database) -> str | None:
    """An unchanged file does nothing, so that what a user did since it was loaded stands."""
    check_name(name := file.stem)
    body, is_disabled = _read(file)
    digest = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
    before = await run_in_own_thread(last_load, database, name)
    path = f"/pipelines/{name}"
    if (before is None and is_disabled) or (before and before.digest == digest):
        return None
    load, place = Load(digest, sorted(body)), {"base_folder": os.getcwd(), "filename": str(file)}
    if before is None:
        try:
            await _call(api, "POST", "/pipelines", body | place | {"name": name})
        except TailraceError:
            if await run_in_own_thread(last_load, database, name) is None:
                raise
            return await _load(file, api, database)  # Another controller loads the folder too.
        news = "Submitted"
    elif is_disabled:
        is_running = (await _call(api, "GET", path))["status"] not in _NOT_RUNNING
        if is_running:
            await _call(api, "POST", f"{path}/stop")
        load = replace(before, digest=digest, has_stopped_it=before.has_stopped_it or is_running)
        news = "Disabled"
    else:
        reset = {key: _UNLESS_GIVEN.get(key) for key in before.given if key not in body}
        await _call(api, "PATCH", path, reset | body | place)
        if before.has_stopped_it:
            await _call(api, "POST", f"{path}/start")
        news = "Updated"
    await run_in_own_thread(note_load, database, name, load)
    return news


def _read(file: Path) -> tuple[dict[str, Any], bool]:
    script = ScriptFiles.read(read_script(file), str(file))
    body = script.flags.settings | {"query": script.text, "variables": script.variables}
    if script.includes:
        body["includes"] = script.includes
    if script.udfs:
        body["udfs"] = [{"name": name, "source": source} for name, source in script.udfs.items()]
    return body, script.flags.disabled


async def _call(
    api: httpx.AsyncClient, method: str, path: str, body: dict[str, Any] | None = None
) -> Any:
    response = await api.request(method, path, json=body)
    if not response.is_success:
        raise TailraceError(response.json()["error"]["message"])
    return response.json()
