"""From the settings that a request gives to those that a pipeline keeps."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from tailrace.controller.protocol.records import Settings
from tailrace.controller.server.api.requests import OFF, SettingsRequest
from tailrace.dataflow.errors import UsageError


def _stored_name(name: str) -> str:
    return "memory_bytes" if name == "memory" else name


REQUEST_SETTINGS = tuple(map(_stored_name, SettingsRequest.model_fields))


def settings_given(request: SettingsRequest) -> dict[str, Any]:
    """Return the settings that a request gives, under their names in `Settings`."""
    given = request.model_dump(include=set(SettingsRequest.model_fields), exclude_none=True)
    return {_stored_name(name): None if v in OFF else v for name, v in given.items()}


def with_changes(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Apply changes to settings, and keep the parallelism within the autoscaling range."""
    settings = replace(settings, **changes)
    if settings.autoscale is None:
        return settings
    least, most = settings.parallelism_range
    parallelism = min(max(settings.parallelism, least), most)
    if changes.get("parallelism", parallelism) != parallelism:
        raise UsageError(
            f"A parallelism of {settings.parallelism} is outside --autoscale {settings.autoscale}."
        )
    return replace(settings, parallelism=parallelism)


def differences(before: Settings, after: Settings) -> list[str]:
    """Return the names of the settings that differ."""
    names = [each.name for each in fields(Settings)]
    return [name for name in names if getattr(after, name) != getattr(before, name)]
