"""Sealing what an earlier release stored in clear, or an earlier key sealed."""

import logging
from dataclasses import replace
from pathlib import Path

from tailrace.controller.checkpoints.manifests import read_manifest, write_manifest
from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.protocol.records import Settings
from tailrace.controller.store.loads import last_load, note_load
from tailrace.controller.store.pipelines import find_pipelines
from tailrace.controller.store.rewriting import (
    erase_free_space,
    rewrite_checkpoints,
    rewrite_settings,
)
from tailrace.controller.store.rows import StoredPipeline
from tailrace.dataflow.errors import RetryableError, TailraceError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.secrets.sealing import reseal, sealed
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import make_private
from tailrace.protos.plan_pb2 import Plan

logger = logging.getLogger(__name__)


def reseal_pipelines(folder: StateFolder, name: str | None = None) -> None:
    """Bring one pipeline, or all, under the present key. Safe to repeat after a crash."""
    stale = [each for each in find_pipelines(folder.database, name) if _is_stale(each)]
    for stored in stale:
        try:
            _reseal_pipeline(folder, stored)
        except Exception as error:  # It is tried again at the next start, and holds up no other.
            reason = failure_of(error).message
            logger.error("The secrets of %s could not be sealed. %s", stored.name, reason)
    if stale:
        erase_free_space(folder.database)


def _is_stale(stored: StoredPipeline) -> bool:
    settings = stored.record.settings
    texts = (settings.query, *settings.variables.values())
    return not settings.is_sealed or any(reseal(text) != text for text in texts)


def _reseal_pipeline(folder: StateFolder, stored: StoredPipeline) -> None:
    _reseal_manifests(folder, stored)
    rewrite_checkpoints(folder.database, stored.id)
    load = last_load(folder.database, stored.name)
    rewrite_settings(folder.database, stored.id, _resealed)
    if load and load.digest:
        note_load(folder.database, stored.name, load)


def _resealed(settings: Settings) -> Settings:
    # The compiler would double a server's memory, so it is loaded only when there is work for it.
    from tailrace.compiler.bind.tables.stored_secrets import mark_secrets
    from tailrace.compiler.syntax.script_secrets import sealed_script

    mark_secrets(plan := Plan.FromString(settings.plan.SerializeToString()))
    query, variables = sealed_script(settings.query, settings.variables)
    return replace(settings, plan=plan, query=query, variables=variables, is_sealed=True)


def _reseal_manifests(folder: StateFolder, stored: StoredPipeline) -> None:
    from tailrace.compiler.bind.tables.stored_secrets import mark_secrets

    archive, kept = folder.archive(stored), folder.store(stored.id).checkpoints()
    for checkpoint in dict.fromkeys([*kept, *filter(None, [stored.latest])]):
        try:
            if (own := archive.folder_in(checkpoint.url)).is_local:
                make_private(Path(own.path))
            place = paths.manifests(own, checkpoint.lineage)
            manifest = read_manifest(place, checkpoint.number, checkpoint.attempt)
            mark_secrets(manifest)
            if sealed(manifest) != manifest:
                write_manifest(place, manifest)
        except TailraceError as error:
            logger.warning(
                "Checkpoints of %s may keep passwords in clear until they are deleted. %s",
                *(stored.name, error),
            )
            if isinstance(error, RetryableError):  # Each of the others would wait as long.
                break
