import pytest

from support.events import counted, events, sink, source, windowed

NAMES = """
    CREATE TABLE names (id BIGINT, k TEXT, name TEXT)
    WITH (connector = 'filesystem', path = 'names.csv'{});
"""


@pytest.mark.parametrize(
    ("options", "join"),
    [("", "names FOR SYSTEM_TIME AS OF PROCTIME() AS n"), (", type = 'lookup'", "names n")],
)
def test_a_lookup_keeps_rows_append_only_and_in_event_time(workspace, options, join):
    workspace.write("names.csv", "id,k,name\n1,a,Ann\n1,a,Amy\n2,a,Other\n1,b,Skipped\n1,,Nobody\n")
    unkeyed = {"k": None, "ts": "2024-01-01T00:00:04", "v": 1}
    workspace.write_rows(
        "in/a.json", [*events("a@1", "b@2", "c@3"), unkeyed, *events("a@25", "a@2")]
    )
    view = f"""
        CREATE VIEW named AS SELECT e.ts, n.name FROM events e
        LEFT JOIN {join} ON e.k = n.k AND n.id = e.v::DOUBLE AND n.name LIKE 'A%';
    """
    counts = windowed(keys="coalesce(name, '?')").replace("TABLE events", "TABLE named")
    workspace.write("job.sql", source() + NAMES.format(options) + view + sink() + counts)
    workspace.run()
    assert counted(workspace) == [
        ("?", 0, 3),
        ("Amy", 0, 1),
        ("Amy", 20, 1),
        ("Ann", 0, 1),
        ("Ann", 20, 1),
    ]
    (late,) = workspace.rejects()
    assert late["position"].endswith("a.json line 6")
