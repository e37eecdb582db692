"""Loads Protobuf schemas as descriptors, from .proto text, descriptor sets or a registry."""

import base64
import importlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from tailrace.connectors import OptionError, RetryableError, TailraceError, require
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.message_options import SchemaOptions
from tailrace.connectors.formats.schemas.source import SchemaSource, read_schema_file, schema_text
from tailrace.dataflow.text import suggest

_COMPILE_SECONDS = 60
_MAX_IMPORT_DEPTH = 100
_MAIN = "schema.proto"
_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?\*/""", re.DOTALL)
_IMPORT = re.compile(r"""\bimport\s*(?:public\s*|weak\s*)?["']([^"'\n]+)["']\s*;""")
# A registry spells out the entries of a map, which protoc refuses. A harmless option stands in.
_MAP_ENTRY = re.compile(r"\bmap_entry\s*=\s*true")
_MARK = "no_standard_descriptor_accessor = true"
_GOOGLES = re.compile(r"google/(?:protobuf|type|api|rpc)/\w+\.proto")
# A registry holds no reference for these, as its serializers have them built in.
_CONFLUENTS = {
    "confluent/type/decimal.proto": """
        syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/type/variant.proto": """
        syntax = "proto3"; package confluent.type;
        message Variant { bytes metadata = 1; bytes value = 2; }""",
    "confluent/meta.proto": """
        syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        """
    + "".join(
        f"extend google.protobuf.{owner}Options {{ Meta {name}_meta = 1088; }}"
        for owner, name in (
            *((owner, owner.lower()) for owner in ("File", "Message", "Field", "Enum")),
            ("EnumValue", "enum_value"),
        )
    ),
}


def require_protobuf(options: SchemaOptions) -> None:
    """Raise unless the options give a schema, and the Protobuf libraries are installed."""
    if not (options.is_framed or options.protobuf_schema or options.protobuf_schema_file):
        raise OptionError(
            "format",
            "Protobuf needs protobuf.schema, protobuf.schema_file or schema_registry.endpoint.",
        )
    for module in ("ptars", "grpc_tools"):
        require(module, "protobuf", "The format 'protobuf'", "format")


class ProtoSchema:
    """A Protobuf schema: a set of files, each added after its imports."""

    def __init__(self, find: Callable[[str], str | FileDescriptorProto | None]) -> None:
        self._find = find
        self._pool: Any = DescriptorPool()
        self._files: dict[str, FileDescriptorProto] = {}
        self._texts: dict[str, str] = {}
        self.own: list[str] = []
        """The files whose messages may be chosen by a short name."""

    def add(self, name: str, source: str | FileDescriptorProto, depth: int = 0) -> None:
        if depth > _MAX_IMPORT_DEPTH:
            raise FormatError(f"the imports of {name} go round in a circle")
        for other in _imports(source) if isinstance(source, str) else source.dependency:
            if other not in self._files:
                self.add(other, self._imported(other), depth + 1)
        file = FileDescriptorProto()
        file.CopyFrom(self._compile(name, source) if isinstance(source, str) else source)
        file.name = name
        try:
            self._pool.Add(file)
        except TypeError as error:
            raise FormatError(f"the Protobuf schema is not valid: {error}") from None
        self._files[name] = file
        serialized = base64.b64encode(file.SerializeToString()).decode()
        self._texts[name] = source if isinstance(source, str) else serialized

    def message(self, name: str | None, indexes: Sequence[int] | None = None) -> Descriptor:
        """The message at these indexes, which must have that name, or else the one so named."""
        if indexes is not None:
            found = self._at(indexes)
            if name and not _is_named(found, name):
                raise FormatError(f"the message is a {found.full_name}, not a {name}")
            return found
        own = [each for file in self.own for each in self._top_level(file)]
        everything = [each for file in self._files for each in _with_nested(self._top_level(file))]
        if name:
            exact = [each for each in everything if each.full_name == name.lstrip(".")]
            own = exact or [each for each in _with_nested(own) if _is_named(each, name)]
            if not own:
                advice = suggest(name, [each.full_name for each in everything], "messages")
                raise FormatError(f"the schema has no message '{name}'. {advice}")
        if len(own) != 1:
            names = ", ".join(each.full_name for each in own) or "none"
            raise FormatError(f"set protobuf.message_name to one of its messages: {names}")
        return own[0]

    def texts(self, message: Descriptor) -> list[tuple[str, str]]:
        """What a registry needs: the name and text of each import, then of the message's file."""
        needed = {message.file.name}
        for name in reversed(self._files):
            if name in needed:
                needed.update(self._files[name].dependency)
        built_in = {name for name in needed if _is_in_every_registry(name)} - {message.file.name}
        return [(name, text) for name, text in self._texts.items() if name in needed - built_in]

    def _top_level(self, file: str) -> list[Descriptor]:
        by_name = self._pool.FindFileByName(file).message_types_by_name
        return [by_name[each.name] for each in self._files[file].message_type]

    def _at(self, indexes: Sequence[int]) -> Descriptor:
        choices = self._top_level(self.own[0])
        for index in indexes:
            if not 0 <= index < len(choices):
                raise FormatError(f"the schema has no message at the indexes {list(indexes)}")
            found = choices[index]
            choices = list(found.nested_types)
        return found

    def _imported(self, name: str) -> str | FileDescriptorProto:
        if _GOOGLES.fullmatch(name):
            try:
                module = importlib.import_module(name[:-6].replace("/", ".") + "_pb2")
                return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
            except ImportError:
                pass
        if found := self._find(name) or _CONFLUENTS.get(name):
            return found
        raise FormatError(f"the schema imports {name}, which was not found")

    def _compile(self, name: str, text: str) -> FileDescriptorProto:
        """Run protoc, in its own process since it prints its errors. No import becomes a path."""
        own = "_" + _MAIN
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / own).write_text(_MAP_ENTRY.sub(_MARK, text), "utf-8", "replace")
            imports = FileDescriptorSet(file=self._files.values())
            (folder / "imports").write_bytes(imports.SerializeToString())
            flags = ["-I.", "--descriptor_set_in=imports", "--descriptor_set_out=out", own]
            command = [sys.executable, "-m", "grpc_tools.protoc", *flags]
            try:
                done = subprocess.run(
                    command, cwd=folder, capture_output=True, timeout=_COMPILE_SECONDS
                )
            except subprocess.TimeoutExpired:
                raise RetryableError(f"protoc took too long over {name}.") from None
            if not done.returncode:
                [file] = FileDescriptorSet.FromString((folder / "out").read_bytes()).file
                _number_as_written(file.message_type)
                return file
        lines = done.stderr.decode(errors="replace").splitlines() or [f"status {done.returncode}"]
        if errors := [line for line in lines if line.startswith(own) and "warning:" not in line]:
            raise FormatError(f"the Protobuf schema is not valid: {errors[0].replace(own, name)}")
        raise TailraceError(f"protoc failed on {name}: {lines[-1]}")


@lru_cache(64)
def from_registry(text: str, references: tuple[tuple[str, str], ...]) -> ProtoSchema:
    """Load a schema from its text, and the names and texts of its imports."""
    texts = dict(references)
    schema = ProtoSchema(lambda name: _text_or_descriptor(texts[name]) if name in texts else None)
    main = "main/" + _MAIN if _MAIN in texts else _MAIN
    schema.add(main, _text_or_descriptor(text))
    schema.own = [main]
    return schema


def from_source(source: SchemaSource) -> ProtoSchema:
    """Load the schema that a table's options give: inline, as a .proto file or as descriptors."""
    data, url = source.given(), source.url
    if url is None:
        return from_registry(data.decode(), ())
    if url.endswith(".proto"):
        name = url.rpartition("/")[2]
        schema = ProtoSchema(lambda imported: _beside(url, imported))
        schema.add(name, schema_text(data))
        schema.own = [name]
        return schema
    try:
        files = {file.name: file for file in FileDescriptorSet.FromString(data).file}
    except DecodeError:
        raise FormatError("it is no descriptor set, and its name does not end in .proto") from None
    schema = ProtoSchema(files.get)
    imported = {name for file in files.values() for name in file.dependency}
    schema.own = [name for name in files if name not in imported]
    for name in schema.own:
        schema.add(name, files[name])
    return schema


def indexes_of(message: Descriptor) -> list[int]:
    """A message type's path of indexes in its file, as a registry's framing writes it."""
    if outer := message.containing_type:
        names = [each.name for each in outer.nested_types]
        return [*indexes_of(outer), names.index(message.name)]
    file = FileDescriptorProto.FromString(message.file.serialized_pb)
    return [[each.name for each in file.message_type].index(message.name)]


def _number_as_written(messages: Any) -> None:
    """Indexes count the messages in the text, so those that protoc adds for maps go last."""
    for message in messages:
        message.nested_type.sort(key=lambda nested: nested.options.map_entry)
        if message.options.no_standard_descriptor_accessor and message.name.endswith("Entry"):
            message.options.map_entry = True
        _number_as_written(message.nested_type)


def _with_nested(messages: Sequence[Descriptor]) -> Iterator[Descriptor]:
    for message in messages:
        yield message
        yield from _with_nested(message.nested_types)


def _is_named(message: Descriptor, name: str) -> bool:
    return f".{message.full_name}".endswith(f".{name.lstrip('.')}")


def _is_in_every_registry(name: str) -> bool:
    return name.startswith(("google/protobuf/", "google/type/", "confluent/"))


def _imports(text: str) -> list[str]:
    code = _STRING_OR_COMMENT.sub(lambda found: found[0] if found[0][0] == '"' else " ", text)
    return _IMPORT.findall(code)


def _text_or_descriptor(written: str) -> str | FileDescriptorProto:
    """Some clients register a descriptor in Base64."""
    try:
        return FileDescriptorProto.FromString(base64.b64decode(written, validate=True))
    except (ValueError, DecodeError):
        return written


def _beside(url: str, name: str) -> str | None:
    """An import is looked for from the file's folder, then from each one above it."""
    start, separator, path = url.rpartition("://")
    folders = path.split("/")[:-1]
    for depth in range(len(folders), 0, -1) if ".." not in name.split("/") else ():
        try:
            candidate = start + separator + "/".join([*folders[:depth], name])
            return schema_text(read_schema_file(candidate), f"its import {name}")
        except RetryableError:
            raise
        except TailraceError:
            continue
    return None
