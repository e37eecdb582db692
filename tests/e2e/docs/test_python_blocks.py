"""Every `python` block compiles, and uses only names and arguments that exist.

Most are fragments, so they are not run. Types are followed as far as imports, constructors and
annotations show them.
"""

import ast
import dataclasses
import inspect
from contextlib import closing
from types import ModuleType

import pytest

from support.docs.manual import PAGES, blocks

ASSUMED = """
import pyarrow.ipc, pytest, tailrace
from tailrace.connectors.testing import *
client = tailrace.Client()
"""
SAVED_FROM_PAGES = {each.file_name for each in blocks(*PAGES, language="python") if each.file_name}
THE_READERS_OWN = {"pandas", "polars", *(name.removesuffix(".py") for name in SAVED_FROM_PAGES)}


@dataclasses.dataclass(frozen=True)
class Instance:
    of: type


class Names(ast.NodeVisitor):
    """Visiting an expression gives what it stands for, or None if that is unknown."""

    def __init__(self):
        self._known = {}

    def visit_Import(self, node):
        try:
            exec(ast.unparse(node), self._known)
        except ModuleNotFoundError as missing:
            if missing.name not in THE_READERS_OWN:
                raise

    visit_ImportFrom = visit_Import

    def visit_Name(self, node):
        return self._known.get(node.id)

    def visit_Assign(self, node):
        value = self.visit(node.value)
        self._known |= {ast.unparse(target): value for target in node.targets}

    def visit_withitem(self, node):
        self.visit_Assign(ast.Assign([*filter(None, [node.optional_vars])], node.context_expr))

    def visit_arg(self, node):
        kind = node.annotation and self.visit(node.annotation)
        self._known[node.arg] = Instance(kind) if isinstance(kind, type) else None

    def visit_Attribute(self, node):
        owner = self.visit(node.value)
        if isinstance(owner, ModuleType | type):
            return getattr(owner, node.attr)
        if not isinstance(owner, Instance) or node.attr in _fields(owner.of):
            return None
        member = getattr(owner.of, node.attr)
        is_method = inspect.isfunction(inspect.getattr_static(owner.of, node.attr))
        return member.__get__(owner) if is_method else None

    def visit_Call(self, node):
        self.generic_visit(node)
        function, keywords = self.visit(node.func), {each.arg: None for each in node.keywords}
        is_unpacked = None in keywords or any(isinstance(each, ast.Starred) for each in node.args)
        if _is_ours(function) and _has_a_signature(function) and not is_unpacked:
            inspect.signature(function).bind(*node.args, **keywords)
        # `with closing(x)` gives x, and not the instance of `closing`.
        is_class = isinstance(function, type) and function is not closing
        return Instance(function) if is_class else None


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("tailrace.")


def _has_a_signature(thing):
    """An exception with no constructor of its own takes any arguments."""
    return callable(thing) and thing.__init__ is not Exception.__init__


def _fields(kind):
    """What an instance has and its class has not."""
    declared = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
    initializer = getattr(kind.__init__, "__code__", None)
    return declared | set(initializer.co_names if initializer else ())


def check(source):
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    compile(source, "<block>", "exec", flags)
    Names().visit(ast.parse(ASSUMED + source))


@pytest.mark.parametrize("block", blocks(*PAGES, language="python"), ids=str)
def test_a_block_names_real_things(block):
    check(block.text)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("return 1", SyntaxError),
        ("from tailrace import Server", ImportError),
        ("@tailrace.function\ndef f(): ...", AttributeError),
        ("with tailrace.Client() as c:\n  c.resize('job', 2)", AttributeError),
        ("client.stop('job', gently=True)", TypeError),
        ("client.rescale('job')", TypeError),
        ("def f(task: tailrace.StageTask):\n  return task.payload['id']", AttributeError),
    ],
)
def test_a_wrong_block_does_not(source, error):
    with pytest.raises(error):
        check(source)
