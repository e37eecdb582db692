"""`tailrace state`: what a checkpoint holds, as a list or through SQL."""

import contextlib
import sys
import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tailrace.cli.arguments.options import JsonOption, Output, OutputOption, UrlOption
from tailrace.cli.printing import print_json, print_table, printable
from tailrace.cli.target import FolderOption, NameArgument, target_for
from tailrace.dataflow.errors import OutputClosedError, UsageError
from tailrace.dataflow.text import count_rows, shorten

if TYPE_CHECKING:
    import pyarrow as pa

_SPLITS_SHOWN = 20
_PRINTED_ROWS = 65_536


def state(
    name: NameArgument,
    sql: Annotated[
        str | None,
        typer.Option("-e", "--sql", "--query", metavar="SQL", help="A SELECT over the tables."),
    ] = None,
    checkpoint: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="One that `tailrace checkpoints` lists.",
            show_default="the latest",
        ),
    ] = None,
    output: OutputOption = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="When to give up.", show_default="60s")
    ] = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    state_dir: FolderOption = None,
) -> None:
    """List the state in a pipeline's checkpoint as tables, or query them with SQL."""
    if as_json and output not in (None, Output.JSON):
        raise UsageError(f"--json and --output {output} ask for different things.")
    if sql is None and output is Output.CSV:
        raise UsageError("--output csv prints the result of a query. Give one with -e.")
    source, output = target_for(name, url, state_dir), Output.JSON if as_json else output
    if sql is not None:
        rows = source.query_state(name, sql, checkpoint=checkpoint, timeout=timeout)
        _print_rows(rows, output or (Output.TABLE if sys.stdout.isatty() else Output.JSON))
    elif output is Output.JSON:
        print_json(source.state(name, checkpoint=checkpoint, timeout=timeout))
    else:
        _print_listing(source.state(name, checkpoint=checkpoint, timeout=timeout))


def _print_rows(rows: "pa.Table", output: Output) -> None:
    from tailrace.connectors.formats.encoders import ENCODERS, TableEncoder
    from tailrace.connectors.stdout import StdoutWriter

    encoder = TableEncoder if output is Output.TABLE else ENCODERS[output]
    with contextlib.suppress(OutputClosedError):
        writer = StdoutWriter(encoder(rows.schema))
        for batch in rows.combine_chunks().to_batches(_PRINTED_ROWS):
            writer.write(batch)
        writer.close()


def _print_listing(found: Mapping[str, Any]) -> None:
    print(f"Checkpoint {found['checkpoint']}")
    for table in found["tables"]:
        rows = "rows not counted in time" if table["rows"] is None else count_rows(table["rows"])
        columns = ", ".join(f"{each['name']} {each['type']}" for each in table["columns"])
        print(f"\n{table['name']}: {rows}, {table['bytes']:,} bytes")
        print(textwrap.indent(printable(f"{table['description']}\n({columns})"), "  "))
    if not found["tables"]:
        print("\nIts queries keep no state that can be shown.")
    splits = [each | {"position": _phrase(each["position"])} for each in found["sources"]]
    if splits:
        print("\nRead positions:")
        columns_shown = ("table", "split", "finished", "watermark", "position")
        print_table(splits[:_SPLITS_SHOWN], columns_shown, indent="  ")
    if len(splits) > _SPLITS_SHOWN:
        print(f"  and {len(splits) - _SPLITS_SHOWN:,} more, which --json lists")


def _phrase(position: object) -> str:
    if isinstance(position, dict):
        return shorten(", ".join(f"{key} {_phrase(value)}" for key, value in position.items()))
    return shorten(str(position))
