import os
from urllib.parse import unquote, urlsplit

import pytest

from support.docs.manual import PAGES, ROOT, anchors, links
from tailrace.controller.store import schema as pipeline_schema
from tailrace.workflows import schema as workflow_schema


def resolves(file, anchor):
    return (ROOT / file).exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    broken = set()
    for link in map(urlsplit, links(page)):
        path = os.path.join(os.path.dirname(page), unquote(link.path)) if link.path else page
        file = os.path.normpath(path)
        if not link.scheme and not resolves(file, unquote(link.fragment)):
            broken.add(f"{file}#{link.fragment}".rstrip("#"))
    assert broken == set()


def test_anchors_are_made_as_on_github():
    assert resolves("docs/connectors/sql.md", "sql")
    assert resolves("docs/sql.md", "append-only-and-updating-results")
    assert not resolves("docs/sql.md", "watermarks")


def test_the_readme_leads_to_an_index_of_every_page():
    docs = ROOT / "docs"
    pages = {path.relative_to(docs).as_posix() for path in docs.rglob("*.md")}
    unlisted = pages - {"README.md", *links("docs/README.md")}
    connectors = {f"connectors/{link}" for link in links("docs/connectors/README.md")}
    assert "docs/README.md" in links("README.md")
    assert unlisted - connectors == set()


def test_every_stored_table_is_described():
    text = (ROOT / "docs/stored-formats.md").read_text()
    tables = [*pipeline_schema.metadata.tables, *workflow_schema.metadata.tables]
    assert [name for name in tables if f"\n| `{name}` |" not in text] == []
    assert f"revision `{pipeline_schema.REVISION}`" in text
