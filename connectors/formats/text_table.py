"""Aligned columns for people at a terminal, printed as the rows arrive."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats import value_text
from tailrace.connectors.formats.encoders import Encoder, Piece, header_row, joined_bytes

# A longer value is printed whole, but does not widen its column for every later row.
MAX_COLUMN_WIDTH = 60
_GAP = "  "

_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
# Whatever can move the cursor, start an escape sequence or reorder the line.
_CONTROLS = r"[\p{Cc}\p{Zl}\p{Zp}\x{61C}\x{200E}\x{200F}\x{202A}-\x{202E}\x{2066}-\x{2069}]"
_ZERO_WIDTH = r"[\p{Mn}\p{Me}\p{Cf}]"
# The main East Asian and emoji blocks.
_DOUBLE_WIDTH = (
    r"[\x{1100}-\x{115F}\x{2E80}-\x{A4CF}\x{AC00}-\x{D7A3}\x{F900}-\x{FAFF}\x{FE30}-\x{FE6F}"
    r"\x{FF01}-\x{FF60}\x{FFE0}-\x{FFE6}\x{1F300}-\x{1F64F}\x{1F680}-\x{1F6FF}"
    r"\x{1F900}-\x{1FAFF}\x{20000}-\x{3FFFD}]"
)


class TableEncoder(Encoder):
    """The header waits for the first rows, to take their widths. Columns only ever widen."""

    def __init__(self, schema: pa.Schema) -> None:
        super().__init__(schema)
        references = value_text.column_references(schema)
        self._cells_sql = [f"coalesce({name}::VARCHAR, 'NULL')" for name, _ in references]
        self._names = [_harmless(name) for name in header_row(schema).columns]
        self._widths = [_display_widths(name)[0].as_py() for name in self._names]
        self._header_is_due = True

    def encode(self, batch: pa.RecordBatch) -> Iterator[Piece]:
        if not batch.num_rows:
            return
        columns = [_harmless(cells) for cells in value_text.select(self._cells_sql, batch)]
        lines = self._lines(columns)
        yield self._header()
        yield lines

    def end(self) -> bytes:
        return self._header()

    def _header(self) -> bytes:
        if not self._header_is_due:
            return b""
        self._header_is_due = False
        rule = _GAP.join("-" * width for width in self._widths)
        return bytes(self._lines(self._names)) + f"{rule}\n".encode()

    def _lines(self, columns: list[pa.Array]) -> memoryview:
        """Widen the columns to fit these cells, and lay the cells out."""
        parts = []
        for index, cells in enumerate(columns):
            widths = _display_widths(cells)
            widest = min(pc.max(widths).as_py(), MAX_COLUMN_WIDTH)
            self._widths[index] = max(self._widths[index], widest)
            missing = pc.max_element_wise(pc.subtract(self._widths[index], widths), 0)
            padding = pc.binary_repeat(" ", missing)
            if _is_number(self.schema.field(index).type):
                parts += [_GAP, padding, cells]
            else:
                parts += [_GAP, cells, padding if index + 1 < len(columns) else ""]
        return joined_bytes(pc.binary_join_element_wise(*parts[1:], "\n", ""))


def _is_number(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )


def _harmless(cells: pa.Array) -> pa.Array:
    for character, escape in _ESCAPES.items():
        cells = pc.replace_substring(cells, character, escape)
    return pc.replace_substring_regex(cells, _CONTROLS, "\N{REPLACEMENT CHARACTER}")


def _display_widths(cells: pa.Array) -> pa.Array:
    visible = pc.replace_substring_regex(cells, _ZERO_WIDTH, "")
    return pc.add(pc.utf8_length(visible), pc.count_substring_regex(visible, _DOUBLE_WIDTH))
