import json
import runpy
from pathlib import Path

import pytest

from tailrace.connectors.api.reference import describe_options
from tailrace.connectors.api.registry import find_connector, installed_names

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


def test_the_command_lists_connectors_and_options(workspace):
    listed = json.loads(workspace.tailrace("connectors", "--json").stdout)
    assert [each["name"] for each in listed] == installed_names()
    assert all(
        each["summary"] and (each["source"], each["sink"]) != (None, None) for each in listed
    )
    shown = workspace.tailrace("connectors", "filesystem").stdout
    assert "  split_size  (default '64MiB')\n" in shown
    assert "Did you mean 'kafka'?" in workspace.tailrace("connectors", "kafak", expect=2).stderr
