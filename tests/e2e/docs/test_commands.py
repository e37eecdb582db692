"""Every `tailrace` command that a page shows is one that the real command accepts."""

import contextlib
import itertools
import re
import shlex
from pathlib import Path

import pytest
import typer

from support.docs.manual import PAGES, Block, blocks
from tailrace.cli.main import app

TAILRACE = typer.main.get_command(app)


def invocations(block):
    """The arguments of each."""
    if block.language == "sql":  # A script in a server's folder gives flags of `submit`.
        flags = re.findall(r"(?m)^-- tailrace: (--.*)", block.text)
        return [["submit", "job.sql", *shlex.split(line)] for line in flags]
    found = []
    for text, _ in block.commands:
        words = shlex.shlex(_one_line(text), posix=True, punctuation_chars=True)
        words.whitespace_split, words.commenters = True, ""
        for _, command in itertools.groupby(words, lambda word: not word.strip(";&|<>()")):
            command = list(itertools.dropwhile(re.compile(r"\w+=").match, command))
            if "--" in command[:-1] and command[0] == "kubectl":
                command = command[command.index("--") + 1 :]
            if command[:1] == ["tailrace"]:
                found.append(command[1:])
    return found


def _one_line(text):
    """Without comments, here-documents and the numbers of redirected streams."""
    replaced = {"\n": " ; ", "\\\n": " "}
    kept = r"""('[^']*'|"(?:\\.|[^"\\])*")"""
    dropped = r"<<'(\w+)'\n.*?\n\2\b|(?<!\S)#[^\n]*|(?<= )\d(?=>)|\\?\n"
    return re.sub(f"(?s){kept}|{dropped}", lambda m: m[1] or replaced.get(m[0], ""), text)


def parse(arguments):
    """As the command does before it runs anything."""
    # A shell variable's value is unknown here. A number suits a flag of any type.
    arguments = [re.sub(r"^\$[A-Z_]+$", "1", argument) for argument in arguments]
    for argument in arguments:  # Some flags check that their file or folder is there.
        if re.fullmatch(r"\w+\.(pem|key|yaml)", argument):
            Path(argument).touch()
        elif re.fullmatch(r"\w+/", argument):
            Path(argument).mkdir(exist_ok=True)
    command, name = TAILRACE, "tailrace"
    while arguments and arguments[0] in getattr(command, "commands", ()):
        name, *arguments = arguments
        command = command.commands[name]
    assert not hasattr(command, "commands") or arguments[0].startswith("-"), "No such command"
    with contextlib.suppress(typer.Exit):  # As --help and --version do.
        command.make_context(name, list(arguments))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("block", [*filter(invocations, blocks(*PAGES))], ids=str)
def test_the_commands_parse(block):
    for arguments in invocations(block):
        parse(arguments)


@pytest.mark.parametrize(
    ("line", "mistake"),
    [
        ("tailrace workflow lst", "No such command"),
        ("A=1 tailrace run job.sql \\\n  --paralellism 2 &", "No such option"),
        ("true # it's fine\ntrue && tailrace rescale job many 2> log", "integer"),
        ("kubectl exec pod -- tailrace stop", "(?i)missing"),
    ],
)
def test_a_wrong_command_does_not(line, mistake):
    (arguments,) = invocations(Block("", 1, "sh", line, ""))
    with pytest.raises(Exception, match=mistake):
        parse(arguments)
