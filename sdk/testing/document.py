"""YAML as mappings, lists and text, each with its place. YAML's own guesses at types are unused:
they make false of the country NO, and 8 of the code 010."""

from pathlib import Path
from typing import Any, TypeVar

import yaml

from tailrace.dataflow.text import valid_text
from tailrace.testing.errors import Placed, PlacedError, mistake
from tailrace.testing.values import Text

_MOST_BYTES = 1 << 20
# With aliases, a small file can stand for any number of values.
_MOST_VALUES, _MOST_DEPTH = 500_000, 40
_TOO_DEEP = f"Values are nested more than {_MOST_DEPTH} deep, or hold themselves."
_TAG = "tag:yaml.org,2002:"

_P = TypeVar("_P", bound=Placed)


class Table(Placed, dict[str, Any]):
    pass


class Items(Placed, list[Any]):
    pass


class _ShallowLoader(yaml.SafeLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > _MOST_DEPTH:
            raise RecursionError
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def read_document(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise PlacedError(f"{path}: It is over 1 MiB. Split it, or write the test in Python.")
        root = yaml.compose(content, _ShallowLoader)
    except OSError as error:
        raise PlacedError(f"{path}: Cannot read it: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        reason = ": ".join(filter(None, (error.context, error.problem)))
        reason += ". Indent with spaces, not tabs" * ("'\\t'" in reason)
        if (at := content.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            line = content.count(b"\n", 0, at) + 1
            reason += f". Line {line} has a no-break space, which YAML does not take for a space"
        raise PlacedError(f"{_place(path, error.problem_mark)}: Not YAML: {reason}.") from None
    except yaml.YAMLError:
        raise PlacedError(f"{path}: It is not plain UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise PlacedError(f"{path}: {_TOO_DEEP}") from None
    return root and _Reader(path).value(root, 0)


def _place(path: Path, mark: Any) -> str:
    return f"{path}:{mark.line + 1}:{mark.column + 1}"


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._count = 0

    def value(self, node: yaml.Node, depth: int) -> Any:
        self._count += 1
        if depth > _MOST_DEPTH:
            raise mistake(_TOO_DEEP, self._placed(Items(), node))
        if self._count > _MOST_VALUES:
            raise PlacedError(f"{self._path}: It stands for over {_MOST_VALUES:,} values.")
        if not node.tag.startswith(_TAG):
            raise mistake("Put text that starts with ! in quotes.", self._placed(Items(), node))
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return self._placed(Items(self.value(each, depth + 1) for each in node.value), node)
        return None if node.tag == f"{_TAG}null" else self._text(node)

    def _text(self, node: yaml.Node) -> Text:
        if not isinstance(node, yaml.ScalarNode):
            raise mistake("A key must be a name.", self._placed(Items(), node))
        text = self._placed(Text(node.value), node)
        if valid_text(text) != text:
            raise mistake("This escape is no character. Type the character itself.", text)
        text.is_quoted = node.style is not None
        return text

    def _mapping(self, node: yaml.MappingNode, depth: int) -> Table:
        own, merged = self._placed(Table(), node), dict[str, Any]()
        for key_node, value_node in node.value:
            key, value = self._text(key_node), self.value(value_node, depth)
            if key_node.tag == f"{_TAG}merge":
                for base in reversed(value if isinstance(value, Items) else [value]):
                    if not isinstance(base, Table):
                        raise mistake("<< takes a mapping, or a list of them.", base, key)
                    merged |= base
            elif key in own:
                raise mistake(f"The key '{key}' appears twice. Remove one.", key)
            else:
                own[key] = value
        own.update({key: value for key, value in merged.items() if key not in own})
        return own

    def _placed(self, value: _P, node: yaml.Node) -> _P:
        value.place = _place(self._path, node.start_mark)
        return value
