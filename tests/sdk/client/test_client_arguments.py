"""The client's arguments against the server's requests, and against the command's flags."""

import inspect
import typing

import typer

from tailrace import Client
from tailrace.cli.main import app as command
from tailrace.client.api import Options
from tailrace.controller.server.api.requests import Submission


def test_the_options_are_those_that_the_server_takes():
    taken = Submission.model_fields
    assert typing.get_type_hints(Options).keys() == taken.keys() - {"name", "query"}


METHODS = {
    "workflow list": ["workflows"],
    "workflow instances": ["instances"],
    "workflow retry": ["retry_instance"],
    "workflow cancel": ["cancel_instance"],
    "state": ["state", "query_state"],
}
FLAGS_AS_METHODS = {
    ("logs", "follow"): "follow_logs",
    ("rebuild", "cancel"): "cancel_backfill",
    ("savepoint", "release"): "release_savepoint",
}
SPELLINGS = {"file": "query", "inline": "query", "sets": "variables", "no_wait": "wait"}
SPELLINGS |= {"statuses": "status", "instance": "instance_id"}
# They say how to print, or to ask no server.
LOCAL_FLAGS = {"as_json", "output", "state_dir"}
NO_COUNTERPART = {"worker", "console"}  # They are a process of the cluster, and a browser.


def commands_of(group, prefix=""):
    for name, each in group.commands.items():
        if hasattr(each, "commands"):
            yield from commands_of(each, f"{name} ")
        else:
            yield prefix + name, {parameter.name for parameter in each.params}


def parameters_of(method):
    names = set(inspect.signature(getattr(Client, method)).parameters)
    names |= {"name"} if "workflow" in names else set()
    return names | (typing.get_type_hints(Options).keys() if "options" in names else set())


def test_every_command_and_flag_for_a_server_has_its_counterpart():
    commands = commands_of(typer.main.get_command(command))
    remote = {n: flags for n, flags in commands if "url" in flags and n not in NO_COUNTERPART}
    assert len(remote) >= 25
    for name, flags in remote.items():
        known = set().union(*map(parameters_of, ["__init__", *METHODS.get(name, [name])]))
        for flag in flags - LOCAL_FLAGS:
            if method := FLAGS_AS_METHODS.get((name, flag)):
                assert "name" in parameters_of(method)
            else:
                assert SPELLINGS.get(flag, flag) in known, f"{name} has {flag}"
