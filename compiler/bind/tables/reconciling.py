"""Refuses the option `reconcile` where it could not work, or could delete rows that should stay."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.stateless import Write
from tailrace.connectors import OptionError, Sink, SupportsReconcile
from tailrace.connectors.api.destinations import destination_of
from tailrace.protos.plan_pb2 import ConnectorTable


def check_reconcilable(sink: Sink[Any], stored: ConnectorTable) -> None:
    """Raise OptionError unless the sink can list its keys, and its query has a row for each."""

    def refusal(reason: str) -> OptionError:
        return OptionError("reconcile", f"The table '{stored.name}' cannot be reconciled: {reason}")

    if not isinstance(sink, SupportsReconcile) or sink.single_writer:
        raise refusal(
            f"the connector '{stored.connector}' cannot list its keys. Remove the option, and "
            "empty the destination before a fresh start."
        )
    if not stored.primary_key:
        raise refusal("it has no PRIMARY KEY. Declare one, or remove the option.")
    if not stored.changes:
        raise refusal(
            "its query is append-only, and so keeps no record of the keys that it has written. "
            "Keep each key's row with GROUP BY or with QUALIFY row_number() OVER (...) = 1, or "
            "remove the option."
        )
    for name in stored.primary_key:
        kind = sink.table.schema.field(name).type
        if pa.types.is_floating(kind) or pa.types.is_interval(kind) or pa.types.is_nested(kind):
            raise refusal(
                f"the destination may not give back the exact values of its key's column '{name}'. "
                "Declare that as TEXT, an integer or a DECIMAL."
            )


def check_reconciled_alone(writes: Sequence[Write]) -> None:
    """Refuse a script in which a reconciled sink would delete the rows of another."""
    for write in (each for each in writes if each.table.reconcile):
        place = destination_of(
            write.table, "/"
        )  # Any folder will do, since it is the same for all.
        for other in writes:
            if other is not write and destination_of(other.table, "/") == place:
                raise SqlError(
                    f"The table '{write.table.name}' has the option 'reconcile', so it would "
                    f"delete the rows that '{other.table.name}' writes to the same place.",
                    write.at,
                    "Write both queries into one table, or remove the option.",
                )
