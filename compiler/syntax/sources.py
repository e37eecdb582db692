"""A script and the files that it includes, as one text, so that an offset names a place in any."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sqlglot.tokenizer_core import Token, TokenType

from tailrace.compiler import limits
from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.tokens import shifted, tokenize
from tailrace.dataflow.scripts.outline import include_name
from tailrace.dataflow.text import shorten

FILE_BREAK = "\n\0\n"
"""What separates the files. No valid script holds a NUL."""


@dataclass(frozen=True)
class File:
    """The script, whose name is empty, or an included file."""

    name: str
    text: str
    start: int
    """Its offset in the whole text."""


class Sources:
    """The files of one script. `filename` is what errors call the script itself."""

    def __init__(self, text: str, includes: Mapping[str, str], filename: str = "<sql>") -> None:
        self._filename = filename
        self.files = [last := File("", text, 0)]
        for name, included in includes.items():
            last = File(name, included, last.start + len(last.text) + len(FILE_BREAK))
            self.files.append(last)
        self.text = FILE_BREAK.join(file.text for file in self.files)

    def file_at(self, at: int) -> File:
        """The file that holds an offset."""
        return next(file for file in reversed(self.files) if file.start <= at)

    def path_of(self, name: str) -> str:
        """What errors call a file."""
        return include_name(self._filename, name) if name else self._filename

    def statements(self, variables: Mapping[str, str]) -> Iterator[list[Token]]:
        """The tokens of each statement, with an included file's in the place of its INCLUDE."""
        included = {file.name: file for file in self.files[1:]}
        names_seen, texts_seen = set[str](), {self.files[0].text}

        def of_file(file: File, chain: list[str], is_repeated: bool) -> Iterator[list[Token]]:
            for tokens in _tokenized(file, variables):
                if tokens[0].text.upper() != "INCLUDE":
                    if not is_repeated:
                        yield tokens
                    continue
                name, at = include_name(file.name, self._written_path(tokens)), tokens[1].start
                path = self.path_of(name)
                if path in chain:
                    cycle = " includes ".join(map(shorten, [*chain[chain.index(path) :], path]))
                    advice = "Move what they share into a file of its own."
                    raise SqlError(f"The INCLUDEs form a cycle: {cycle}.", at, advice)
                if name in names_seen:
                    continue
                if len(names_seen) == limits.INCLUDES:
                    raise SqlError(f"The script includes more than {limits.INCLUDES} files.", at)
                if name not in included:
                    raise SqlError(
                        f"The included file {shorten(path)} is missing.",
                        at,
                        "A path starts from the folder of the file that has the INCLUDE. A REST "
                        f"request gives the file in `includes`, as '{shorten(name)}'.",
                    )
                # Two names can lead to one file, as a.sql and ../jobs/a.sql do.
                is_seen = included[name].text in texts_seen
                names_seen.add(name)
                texts_seen.add(included[name].text)
                yield from of_file(included[name], [*chain, path], is_seen)

        if included and len(self.text) > limits.SCRIPT_CHARACTERS:
            raise SqlError(
                "With the files that it includes, the script is longer than "
                f"{limits.SCRIPT_CHARACTERS:,} characters.",
                0,
                "Split the files, and include only those that it needs.",
            )
        return of_file(self.files[0], [posixpath.normpath(self._filename)], False)

    def _written_path(self, tokens: list[Token]) -> str:
        path = tokens[:2][-1]
        written = self.text[path.start : path.end + 1]
        if "${" in written:
            advice = "The files are stored with the version, so they cannot change with --set."
            raise SqlError("The path of an INCLUDE cannot hold a variable.", path.start, advice)
        if path.token_type != TokenType.STRING or written[0] != "'" or not path.text or tokens[2:]:
            raise SqlError(
                "INCLUDE takes one path in single quotes.",
                tokens[:3][-1].start,
                "Write INCLUDE 'tables.sql'; with the semicolon.",
            )
        return path.text


def _tokenized(file: File, variables: Mapping[str, str]) -> list[list[Token]]:
    try:
        return [shifted(tokens, file.start) for tokens in tokenize(file.text, variables)]
    except SqlError as error:
        error.at += file.start
        raise
