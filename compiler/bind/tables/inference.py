"""Remembers the columns that were inferred for tables, so that a resumed pipeline keeps them."""

from collections.abc import Callable, Mapping

import pyarrow as pa

from tailrace.compiler.scalars import digest
from tailrace.connectors.api.registry import find_connector, secret_options
from tailrace.connectors.api.table import resolve_path
from tailrace.dataflow.plan.schemas import schema_from_bytes, schema_to_bytes
from tailrace.dataflow.secrets.spans import ENV_REFERENCE, masked_option

SourceIdentity = tuple[str, dict[str, str]]


class Inferences:
    """The inferred schemas of a script's tables, reusing those of the plan that it resumes."""

    def __init__(self, earlier: Callable[[], Mapping[str, bytes]]) -> None:
        self._earlier = earlier
        self.made: dict[str, bytes] = {}

    def schema_of(self, keys: tuple[str, str], infer: Callable[[], pa.Schema]) -> pa.Schema:
        """A table's columns, by its `inference_keys`."""
        key, earlier_key = keys
        stored = self._earlier().get(key) or self._earlier().get(earlier_key)
        self.made[key] = stored or schema_to_bytes(infer())
        return schema_from_bytes(self.made[key])


def identity_of(connector: str, options: Mapping[str, str], base_folder: str) -> SourceIdentity:
    """The connector, and the unexpanded options that say which data a table is."""
    source = find_connector(connector).source
    names = source.identity_options if source else ()
    values = {name: options[name] for name in sorted(names) if name in options}
    # A path that starts with a reference may turn out to be absolute.
    if "path" in values and not ENV_REFERENCE.match(values["path"]):
        values["path"] = resolve_path(values["path"], base_folder)
    return connector, values


def inference_keys(
    table: str, identity: SourceIdentity, options: Mapping[str, str]
) -> tuple[str, str]:
    """The key of a table's inferred columns in a plan, and the key that release 0.1.0 used.

    The first leaves out secrets: a digest lets one test guesses, and passwords change.
    """
    connector, values = identity
    name, declared = masked_option("", table).lower(), secret_options(connector, options)

    def masked(clear: Mapping[str, str]) -> dict[str, str]:
        return {k: masked_option(k, v, is_declared=k in declared) for k, v in clear.items()}

    return (
        digest(name, (connector, masked(values)), sorted(masked(options).items())),
        digest(table.lower(), identity, sorted(options.items())),
    )
