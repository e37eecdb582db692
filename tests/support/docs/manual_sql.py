"""What turns a page's `sql` block into a whole script, with the files that it reads."""

import contextlib
import re
import sqlite3

from support.docs.manual import blocks, texts

ASSUMED = {
    "trips": """CREATE TABLE trips (ts TIMESTAMP, zone TEXT, fare DECIMAL(10, 2), WATERMARK FOR ts)
        WITH (connector = 'filesystem', path = 'trips.json');""",
    "surges": """CREATE TABLE surges (ts TIMESTAMP, zone TEXT, factor INT, WATERMARK FOR ts)
        WITH (connector = 'filesystem', path = 'surges.json');""",
    "zones": """CREATE TABLE zones (zone TEXT, borough TEXT)
        WITH (connector = 'filesystem', path = 'zones.json');""",
    "orders": """CREATE TABLE orders (type TEXT, order_id BIGINT)
        WITH (connector = 'http', port = '8080');""",
    "shipments": "CREATE TABLE shipments WITH (connector = 'blackhole');",
}
"""Tables that a block may use with no definition, unless its page has one further up."""

SINKS = {
    "docs/connectors/filesystem.md": {"hourly"},
    "docs/connectors/iceberg.md": {"takings", "refunds"},
}
"""A table that its block only defines is read, unless it is listed here to be written."""

VARIABLES = {"input": "trips.json"}

_TRIPS = [
    {"ts": "2025-03-01T08:10:00", "zone": "JFK", "fare": 30},
    {"ts": "2025-03-01T09:25:00", "zone": "LGA", "fare": 12},
]
_ROWS = {
    "trips.json": _TRIPS,
    "surges.json": [{"ts": "2025-03-01T08:10:00", "zone": "JFK", "factor": 2}],
    "zones.json": [{"zone": "JFK", "borough": "Queens"}],
    "sales.json": [
        {"shop": shop, "amount": amount}
        for shop, amount in (("north", 5), ("south", 4), ("north", 7))
    ],
    "changes/1.json": [{"op": "c", "after": {"id": 1, "balance": 10}}],
}
_SHOP = """
CREATE TABLE orders (customer INTEGER, amount DECIMAL(10, 2));
CREATE TABLE customers (id INTEGER PRIMARY KEY, country TEXT);
"""
_DEFINITION = r"(?is)CREATE (?:TEMPORARY )?TABLE (\w+).*?;"
_LOCAL = {
    "blackhole",
    "delta",
    "filesystem",
    "iceberg",
    "impulse",
    "nexmark",
    "print",
    "sql",
    "stdout",
}


def write_inputs(workspace):
    for name, rows in _ROWS.items():
        workspace.write_rows(name, rows)
    workspace.write("trips.csv", "ts,zone,fare\n2025-03-01 08:10:00,JFK,30\n")
    workspace.write("clicks.json", texts("docs/migrating.md", "json")[0])
    with contextlib.closing(sqlite3.connect(workspace / "shop.db")) as shop:
        shop.executescript(_SHOP)


def whole_script(block):
    if "INCLUDE" in block.text:
        return block.text
    script, known = block.text, dict(ASSUMED)
    for earlier in blocks(block.page, language="sql"):
        if earlier.line < block.line:
            known |= _definitions(earlier.text)
    defined = _definitions(script)
    if not re.search(r"(?i)\b(SELECT|FROM \w)", script):
        for name in defined:
            if name in SINKS.get(block.page, ()):
                script += f"INSERT INTO {name} SELECT ts, zone, fare FROM 'trips.json';"
            else:
                script += f"CREATE TABLE all_{name} WITH (connector = 'blackhole');"
                script += f"INSERT INTO all_{name} SELECT * FROM {name};"
    used = dict.fromkeys(re.findall(r"\b(?:FROM|JOIN|INTO|ON|TABLE) (\w+)", script))
    return "".join(f"{known[n]}\n" for n in used if n in known and n not in defined) + script


def _definitions(script):
    return {found[1]: found[0] for found in re.finditer(_DEFINITION, script)}


def udf_files(block):
    """The functions that its page defines."""
    defining = (
        each for each in blocks(block.page, language="python") if "@tailrace.ud" in each.text
    )
    return {f"line_{each.line}.py": each.text for each in defining}


def needs_a_server(script):
    """Or may name one: such a script must not be run."""
    connectors = set(re.findall(r"connector'? = '(\w+)'", script))
    names_a_host = re.search(r"(?i)(= |FROM )'(?!sqlite:)[\w+]+://|\$\{env:", script)
    return bool(connectors - _LOCAL or names_a_host)
