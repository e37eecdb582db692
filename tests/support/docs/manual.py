"""The Markdown pages that users read: their code blocks, links and anchors."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[3]
PAGES = [
    path.relative_to(ROOT).as_posix()
    for pattern in (
        *("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/**/*.md"),
        *("examples/README.md", "examples/[!.]*/README.md"),
    )
    for path in sorted(ROOT.glob(pattern))
]


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str
    note: str
    """What a `<!-- test: NOTE -->` just above the block says."""

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def file_name(self):
        """A block that starts with a comment such as `-- job.sql` is that file."""
        named = re.match(r"(?:--|#) ([\w/]+\.(?:sql|py|toml|yml))\n", self.text)
        return named and named[1]

    @property
    def commands(self):
        """Each command of a `console` block with the output shown, or all of a `sh` block."""
        if self.language != "console":
            return [(self.text, "")] if self.language == "sh" else []
        return [_command_and_output(each) for each in re.split(r"(?m)^\$ ", self.text)[1:]]


def _command_and_output(text):
    """A command goes on through its here-document, its open quotes and its backslashes."""
    document = r"""<<'(\w+)'\n.*?\n\1(?=\n)"""
    end = re.match(rf"""(?s)(?:{document}|\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^\n])*""", text).end()
    return text[:end], text[end + 1 :]


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def blocks(*pages, language=None):
    found = []
    for page in pages:
        for before, token in pairwise(_tokens(page)):
            if token.type == "fence" and language in (None, token.info):
                note = re.fullmatch(r"<!-- test: (.*) -->\n", before.content)
                line = token.map[0] + 1
                found.append(Block(page, line, token.info, token.content, note[1] if note else ""))
    return found


def texts(page, language):
    return [block.text for block in blocks(page, language=language)]


def links(page):
    inline = [child for token in _tokens(page) for child in token.children or ()]
    return [target for each in inline if (target := each.attrGet("href") or each.attrGet("src"))]


def anchors(page):
    """As GitHub makes them from headings."""
    found, repeats = set(), Counter()
    for opening, heading in pairwise(_tokens(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            found.add(f"{slug}-{repeats[slug]}" if repeats[slug] else slug)
            repeats[slug] += 1
    return found
