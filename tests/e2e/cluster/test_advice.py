"""A message names a way on that works where its reader is."""

import ast
from pathlib import Path

import pytest

from tailrace.dataflow.errors import TailraceError

ROOT = Path(__file__).parents[3]


def test_no_code_that_a_server_runs_words_a_message_with_the_flags_of_run():
    found = set()
    for folder in ("compiler", "connectors", "controller", "dataflow", "worker", "workflows"):
        for path in (p for p in (ROOT / folder).rglob("*.py") if "--fresh" in p.read_text()):
            nodes = list(ast.walk(ast.parse(path.read_text())))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            texts = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
            found |= {path.relative_to(ROOT) for text in texts if "--fresh" in str(text)}
    assert found == {Path("dataflow/advice.py")}


@pytest.mark.slow
def test_a_damaged_checkpoint_on_a_server_names_the_commands_that_get_past_it(cluster, workspace):
    cluster.serve()
    cluster.submit(
        """CREATE TABLE ticks WITH (connector = 'impulse', event_rate = '100');
        CREATE TABLE out WITH (connector = 'blackhole');
        INSERT INTO out SELECT counter FROM ticks"""
    )
    cluster.await_checkpoint()
    cluster.client.stop("job")
    latest = cluster.client.status("job")["last_checkpoint"]
    [manifest] = (p for p in workspace.folder.rglob(f"{latest:012d}*") if p.is_file())
    manifest.write_bytes(b"damaged")
    advice = "`tailrace start job --from-checkpoint N`.*`tailrace delete job --force`"
    with pytest.raises(TailraceError, match=advice):
        cluster.client.state("job")
    with pytest.raises(TailraceError, match=advice):
        cluster.client.start("job")
    assert "--fresh" not in cluster.client.status("job")["error"]
    cluster.tailrace("start", "job", "--from-checkpoint", latest - 1)
    cluster.await_checkpoint()
