"""The examples in docs/python.md, run in order, print what their last comments show."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs" / "python.md"


def test_the_examples(cluster, monkeypatch, capsys):
    cluster.launch("--scheduler", "embedded")
    monkeypatch.chdir(cluster.workspace.folder)
    for name, value in cluster.environment.items():
        monkeypatch.setenv(name, value)
    examples, variables = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL), {}
    assert len(examples) == 5
    for example in examples:
        if "Client" in example:
            cluster.await_serving()
        exec(example, variables)
        assert capsys.readouterr().out.splitlines() == re.findall("^# (.*)", example, re.MULTILINE)
    lines = cluster.client.follow_logs("counting")
    for line in cluster.client.logs("counting"):
        assert next(lines) == line
    cluster.client.start("counting", wait=False)
    assert next(lines)["id"] > line["id"]
