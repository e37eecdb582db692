"""Windows by their definition, in plain SQL, to judge the window operators by."""

import pyarrow as pa

from tailrace.dataflow.kernels import duck
from tailrace.protos.plan_pb2 import Window

TIMESTAMP = pa.timestamp("us")

SHAPES = {
    "tumble": Window(size_us=10, slide_us=10),
    "tumble with an offset": Window(size_us=20, slide_us=20, offset_us=-47),
    "hop": Window(size_us=10, slide_us=2),
    "uneven hop": Window(size_us=15, slide_us=6, offset_us=4),
    "long hop": Window(size_us=70, slide_us=3),
    "gaps": Window(size_us=6, slide_us=10, offset_us=13),
    "gaps of whole windows": Window(size_us=4, slide_us=12),
}


def windowed_sql(window):
    """Each row of `input` with every window that holds its time `t`, found by trying them."""
    size, slide, offset = window.size_us, window.slide_us, window.offset_us
    return f"""
        SELECT * EXCLUDE (tried), make_timestamp(tried) AS window_start,
            make_timestamp(tried + {size}) AS window_end
        FROM (
            SELECT input.*,
                ((epoch_us(t) - ({offset})) // {slide} - back) * {slide} + {offset} AS tried
            FROM input, range(-1, {size // slide + 3}) AS steps(back)
        )
        WHERE tried <= epoch_us(t) AND epoch_us(t) < tried + {size}
    """


def assert_same_rows(ours, theirs):
    """Compare as multisets, with SQL's equality."""
    sides = [pa.table(ours), pa.table(theirs).cast(ours.schema)]
    both = pa.concat_tables(
        rows.append_column("side", pa.repeat(sign, len(rows)))
        for rows, sign in zip(sides, (1, -1), strict=True)
    )
    sql = "SELECT * EXCLUDE (side), sum(side) AS excess FROM input GROUP BY ALL HAVING excess <> 0"
    assert duck.query(f"SELECT wrong::TEXT FROM ({sql}) wrong", both)[0].to_pylist() == []
