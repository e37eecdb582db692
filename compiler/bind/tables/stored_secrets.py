"""Marks the secret options in a plan that release 0.1.0 stored without such marks."""

from google.protobuf.message import Message

from tailrace.compiler.bind.tables.inference import identity_of, inference_keys
from tailrace.connectors.api.registry import secret_options
from tailrace.dataflow.errors import OptionError
from tailrace.dataflow.secrets.sealing import parts_of
from tailrace.dataflow.secrets.spans import masked_option
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.plan_pb2 import ConnectorTable, Plan


def mark_secrets(stored: Message) -> None:
    """Mark the secret options of a plan or a manifest, and drop the digests that cover them."""
    for plan in parts_of(stored, Plan):
        for table in parts_of(plan, ConnectorTable):
            table.secret_options[:] = secret_options(table.connector, table.options)
            try:
                identity = identity_of(table.connector, table.options, plan.base_folder)
            except OptionError:  # Its plugin has been removed.
                continue
            key, earlier_key = inference_keys(table.name, identity, table.options)
            if key != earlier_key and earlier_key in plan.inferred:
                plan.inferred[key] = plan.inferred.pop(earlier_key)
    # A table that is a URL after FROM has that as its name.
    for table in parts_of(stored, ConnectorTable):
        table.name = masked_option("", table.name)
    for counts in parts_of(stored, TableCounts):
        counts.table = masked_option("", counts.table)
