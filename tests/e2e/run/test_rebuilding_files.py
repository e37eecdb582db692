"""`run --rebuild` after input files were mended, renamed or deleted."""

import pytest

from support.connectors.file_reading import event

pytestmark = pytest.mark.slow

JOB = """
CREATE TABLE t (v BIGINT) WITH (connector = 'filesystem', path = 'in', format = '{}');
CREATE TABLE total WITH (connector = 'filesystem', path = 'out', format = 'debezium_json');
INSERT INTO total SELECT sum(v) AS v FROM t;
"""


def total(workspace):
    changes = [(e["after"] or {"v": 0}, e["before"] or {"v": 0}) for e in workspace.output()]
    return sum(after["v"] - before["v"] for after, before in changes)


@pytest.mark.parametrize("format", ["json", pytest.param("debezium_json", marks=pytest.mark.soak)])
def test_a_mended_file_is_no_gap_and_a_deleted_one_is(workspace, format):
    def write(name, value):
        line = f'{{"v":{value}}}\n' if format == "json" else event("c", after={"v": value})
        workspace.write(f"in/{name}.json", line)

    workspace.write("job.sql", JOB.format(format))
    write("a", 1)
    workspace.run()
    write("b", 20)
    if format == "json":
        (workspace / "in/a.json").rename(workspace / "in/0.json")
    workspace.run()
    write("b", 300)
    assert "run with --rebuild" in workspace.run(expect=1).stderr
    workspace.run("--rebuild")
    assert total(workspace) == 301
    (workspace / "in/b.json").unlink()
    assert "b.json was deleted" in workspace.run("--rebuild", expect=1).stderr
    workspace.run("--rebuild", "--allow-state-loss")
    write("c", 4000)
    workspace.run()
    assert total(workspace) == 4001
