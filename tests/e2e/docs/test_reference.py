import json
import re
import runpy
from pathlib import Path

import pytest

from support.docs.manual import texts
from tailrace.connectors.api.reference import describe_options
from tailrace.connectors.api.registry import find_connector, installed_names
from tailrace.controller.protocol.records import Status

ROOT = Path(__file__).parents[3]
regenerated = runpy.run_path(str(ROOT / "scripts/generate_option_tables.py"))["regenerated"]


@pytest.mark.parametrize("name", [*installed_names(), "formats"])
def test_the_page_has_the_options_of_the_model(name):
    page = ROOT / "docs/connectors" / f"{name}.md"
    assert regenerated(page) == page.read_text(), "Run 'make docs'."
    assert f"({name}.md)" in page.with_name("README.md").read_text()
    for side in ("source", "sink") if name != "formats" else ():
        kind = getattr(find_connector(name), side)
        if options := kind and describe_options(kind.options_model):
            assert f"<!-- {side} options -->" in page.read_text()
            assert all(option.description for option in options)


def test_the_command_reference_is_current():
    generated = runpy.run_path(str(ROOT / "scripts/generate_command_reference.py"))["generated"]
    assert generated() == (ROOT / "docs/commands.md").read_text(), "Run 'make docs'."


def test_the_diagram_and_the_table_have_every_status():
    (diagram,) = texts("docs/cluster.md", "mermaid")
    drawn = {name for arrow in re.findall(r"(\w*)\S* --> (\w+)", diagram) for name in arrow}
    assert drawn - {"", "Active"} == set(Status)
    page = (ROOT / "docs/cluster.md").read_text()
    assert [status for status in Status if f"\n| {status} |" not in page] == []


def test_pages_name_only_real_metrics_and_the_reference_names_all(cluster):
    def named_in(*pages):
        text = "".join((ROOT / "docs" / page).read_text() for page in pages)
        return set(re.findall(r"\btailrace_\w+", text))

    cluster.serve("--scheduler", "embedded")
    exposed = cluster.http.get(f"{cluster.url}/metrics").text
    real = set(re.findall(r"# TYPE (tailrace_\w+)", exposed))
    assert named_in("cluster.md") == real
    assert set() < named_in("guides/alerting.md", "autoscaling.md") <= real

    (rules,) = (each for each in texts("docs/guides/alerting.md", "yaml") if "expr:" in each)
    statuses = "|".join(re.findall(r'status=~?"(.*?)"', rules)).split("|")
    assert set(statuses) <= set(Status)


def test_the_command_lists_connectors_and_options(workspace):
    listed = json.loads(workspace.tailrace("connectors", "--json").stdout)
    assert [each["name"] for each in listed] == installed_names()
    assert all(
        each["summary"] and (each["source"], each["sink"]) != (None, None) for each in listed
    )
    shown = workspace.tailrace("connectors", "filesystem").stdout
    assert "  split_size  (default '64MiB')\n" in shown
    assert "Did you mean 'kafka'?" in workspace.tailrace("connectors", "kafak", expect=2).stderr
