"""`serve --pipelines`: a folder's scripts, applied as any client would do it."""

import hashlib
import json
import logging
import os
from dataclasses import replace
from pathlib import Path

import httpx
from starlette.types import ASGIApp

from tailrace.controller.checkpoints.state_folder import check_name
from tailrace.controller.server.api import PREFIX
from tailrace.controller.store.database import Database
from tailrace.controller.store.loads import last_load, note_load
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.network.rpc import bearer
from tailrace.dataflow.process.threads import run_in_own_thread
from tailrace.dataflow.scripts.folders import PipelineFile, pipeline_files, sql_files

logger = logging.getLogger(__name__)

_NEWS = {"submit": "Submitted", "update": "Updated", "stop": "Disabled", "start": "Started"}


async def load_scripts(folder: Path, app: ASGIApp, token: str, database: Database) -> None:
    """Submit or update each script in a folder. One that fails is logged, and skipped."""
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    headers, url = {"Authorization": bearer(token)}, f"http://server{PREFIX}"
    async with httpx.AsyncClient(transport=transport, base_url=url, headers=headers) as api:
        for file in pipeline_files(sql_files(folder)):
            try:
                if news := _NEWS.get(await _load(file, api, database)):
                    logger.info("%s %s from %s.", news, file.name, file.path)
            except (TailraceError, ValueError) as error:
                logger.error("%s was not loaded. %s", file.path, error)


async def _load(file: PipelineFile, api: httpx.AsyncClient, database: Database) -> str:
    """An unchanged file does nothing, so that what a user did since it was loaded stands."""
    check_name(name := file.name)
    body = file.request()
    digest = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
    before = await run_in_own_thread(last_load, database, name)
    if before and before.digest == digest:
        return "leave"
    place = {"base_folder": os.getcwd(), "filename": str(file.path)}
    response = await api.put(f"/pipelines/{name}", json=body | place)
    load = await run_in_own_thread(last_load, database, name)
    if not response.is_success:
        if load and not before:  # Another controller loads the folder too.
            return await _load(file, api, database)
        raise TailraceError(response.json()["error"]["message"])
    if load:
        await run_in_own_thread(note_load, database, name, replace(load, digest=digest))
    return str(response.json()["action"])
