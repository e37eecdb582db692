"""How a source's edits travel to the step that holds its table's rows."""

import pyarrow as pa

# As a table's computed column, the last before the weight.
EDIT_SQL = "edit()"
EDIT_TYPE = pa.struct(
    [
        ("before", pa.binary()),
        ("after", pa.binary()),
        ("generation", pa.int64()),
        ("kept", pa.list_(pa.string())),
    ]
)
