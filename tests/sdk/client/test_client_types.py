"""Client against the server's models, and against the command."""

import inspect
import types
import typing

import pytest
import typer
from fastapi import FastAPI

from tailrace import Client, results
from tailrace.cli.main import app as command
from tailrace.client.api import Options
from tailrace.controller.server.web.app import api_router
from tailrace.worker.rejects.policy import REJECTS_SCHEMA

OPERATIONS = {
    "submit": "post /pipelines",
    "update": "patch /pipelines/{name}",
    "status": "get /pipelines/{name}",
    "wait": "get /pipelines/{name}",
    "list": "get /pipelines",
    "preview": "post /preview",
    "wait_for_run": "post /pipelines/{name}/trigger",
    "instances": "get /workflows/{workflow}/instances",
    **{name: f"get /{name}" for name in ("workers", "cluster", "workflows")},
    **{
        name: f"get /pipelines/{{name}}/{name}"
        for name in ("checkpoints", "runs", "versions", "logs", "state")
    },
    **{
        name: f"post /pipelines/{{name}}/{name}"
        for name in ("rollback", "trigger", "stop", "start", "restart", "rescale", "savepoint")
    },
}
PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


@pytest.fixture(scope="module")
def document():
    app = FastAPI()
    app.include_router(api_router())
    return app.openapi()


def either(shapes):
    return sorted(shapes, key=lambda shape: sorted(shape) if isinstance(shape, dict) else [])


def shape_of_type(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if typing.is_typeddict(hint):
        return {name: shape_of_type(each) for name, each in typing.get_type_hints(hint).items()}
    if origin in (typing.Union, types.UnionType):
        return either(map(shape_of_type, arguments))
    if origin is typing.Literal:
        return set(arguments)
    if origin in (list, dict):
        return (origin.__name__, shape_of_type(arguments[-1]))
    return "any" if hint is typing.Any else PLAIN[hint]


def shape_of_schema(schema, document):
    def shape(inner):
        return shape_of_schema(inner, document)

    if "$ref" in schema:
        return shape(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
    if fields := schema.get("properties"):
        is_page = fields.keys() == {"items", "next"}
        return shape(fields["items"]) if is_page else {n: shape(f) for n, f in fields.items()}
    if "anyOf" in schema:
        return either(map(shape, schema["anyOf"]))
    if "enum" in schema:
        return set(schema["enum"])
    if schema.get("type") == "array":
        return ("list", shape(schema["items"]))
    if schema.get("type") == "object":
        values = schema["additionalProperties"]
        return ("dict", shape({} if values is True else values))
    return schema.get("type", "any")


@pytest.mark.parametrize("method", OPERATIONS)
def test_a_result_has_the_fields_of_the_servers_model(document, method):
    verb, path = OPERATIONS[method].split()
    answers = document["paths"][f"/api/v1{path}"][verb]["responses"]
    schema = answers[min(answers)]["content"]["application/json"]["schema"]
    typed = shape_of_type(typing.get_type_hints(getattr(Client, method))["return"])
    if method == "savepoint":  # Or None, with wait=False.
        typed.remove("null")
    assert typed == shape_of_schema(schema, document)


def test_a_reject_has_the_stored_columns():
    assert list(typing.get_type_hints(results.Reject)) == REJECTS_SCHEMA.names


def test_the_options_are_those_that_the_server_takes(document):
    taken = document["components"]["schemas"]["Submission"]["properties"]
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
