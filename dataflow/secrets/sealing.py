"""Sealing: a secret is encrypted into `${secret:...}` before it is stored or shown.

A plan holds its secrets in clear only in memory, and on its way to a worker. The cipher is AES-SIV,
which seals equal secrets alike, so that sealed scripts can be compared.
"""

import base64
import contextlib
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeVar

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from tailrace.dataflow.secrets import keyring
from tailrace.dataflow.secrets.spans import SEALED_REFERENCE, replace_spans, secret_spans
from tailrace.protos.checkpoint_pb2 import SourceSnapshot
from tailrace.protos.plan_pb2 import ConnectorTable, Plan, Source

_Stored = TypeVar("_Stored", bound=Message)
_Part = TypeVar("_Part", bound=Message)

# Secrets are padded to a multiple of this, to hide their length. No script holds a NUL.
_BLOCK_BYTES = 16


def seal(secret: str) -> str:
    """The reference that stands for a secret."""
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # Few pipelines need it.

    data = secret.encode(errors="surrogatepass")
    sealed = AESSIV(keyring.known_keys()[0]).encrypt(data + bytes(-len(data) % _BLOCK_BYTES), None)
    return f"${{secret:{base64.urlsafe_b64encode(sealed).decode().rstrip('=')}}}"


def unseal(text: str) -> str:
    """Replace each reference with its secret. One that no key opens stays as it is."""
    return SEALED_REFERENCE.sub(lambda found: _opened(found) or found[0], text)


def reseal(text: str) -> str:
    """Bring each reference that some key opens under the present key."""
    return SEALED_REFERENCE.sub(
        lambda found: seal(secret) if (secret := _opened(found)) else found[0], text
    )


def sealed(stored: _Stored) -> _Stored:
    """A plan or a manifest, with the secrets in its tables' options sealed."""

    def with_references(table: ConnectorTable, name: str, value: str) -> str:
        if table.connector.startswith("_"):  # The engine wrote its options, not a user.
            return value
        spans = secret_spans(name, value, is_declared=name in table.secret_options)
        return replace_spans(value, spans, seal)

    return _changed(stored, with_references)


def unsealed(stored: _Stored) -> _Stored:
    """A plan or a manifest, with the secrets that some key opens."""
    return _changed(stored, lambda table, name, value: unseal(value))


def with_secrets_of(plan: Plan, stored: _Stored) -> _Stored:
    """A plan or a manifest, in which a secret whose key is lost is taken from a newer plan.

    That needs a table with the same connector, and an option that differs in nothing else.
    """

    def recovered(table: ConnectorTable, name: str, value: str) -> str:
        if not SEALED_REFERENCE.search(value):
            return value
        written = table.options[name]
        shape = re.compile("(.+)".join(map(re.escape, SEALED_REFERENCE.split(written)[::2])), re.S)
        others = sorted(parts_of(plan, ConnectorTable), key=lambda each: each.name != table.name)
        for other in (each for each in others if each.connector == table.connector):
            if found := shape.fullmatch(other.options.get(name, "")):
                secrets = dict(zip(SEALED_REFERENCE.findall(written), found.groups(), strict=True))
                break
        else:
            return value
        return SEALED_REFERENCE.sub(lambda each: secrets.get(each[1], each[0]), value)

    return _changed(stored, recovered)


def parts_of(message: Message, kind: type[_Part]) -> Iterator[_Part]:
    """Every message of one kind within a message, at any depth."""
    if isinstance(message, kind):
        yield message
    for field, value in message.ListFields():
        if field.message_type and _leads_to(field.message_type, kind.DESCRIPTOR):
            for each in [value] if isinstance(value, Message) else value:
                yield from parts_of(each, kind)


@cache
def _leads_to(start: Descriptor, goal: Descriptor) -> bool:
    reached = [start]
    for each in reached:
        reached += {f.message_type for f in each.fields if f.message_type} - set(reached)
    return goal in reached


def _changed(stored: _Stored, change: Callable[[ConnectorTable, str, str], str]) -> _Stored:
    """Change the value of each option. The message is copied only if it has a secret."""
    tables = list(parts_of(stored, ConnectorTable))
    changed = [{name: change(t, name, value) for name, value in t.options.items()} for t in tables]
    # The id of a file's split is its URL, which has the secrets of the table's path.
    by_state_name = {
        source.state_name: source.table
        for source in parts_of(stored, Source)
        if secret_spans("path", source.table.options.get("path", ""))
    }
    if not by_state_name and changed == [dict(table.options) for table in tables]:
        return stored
    copy = type(stored)()
    copy.CopyFrom(stored)
    for table, options in zip(parts_of(copy, ConnectorTable), changed, strict=True):
        table.options.update(options)
    for part in parts_of(copy, SourceSnapshot):
        for split in part.splits if part.state_name in by_state_name else ():
            table = by_state_name[part.state_name]
            split.id = change(table, "path", split.id)
            if split.position.startswith(b'{"'):  # That of a table of changes names its files.
                position = change(table, "path", split.position.decode("latin-1"))
                split.position = position.encode("latin-1")
    return copy


def _opened(reference: re.Match[str]) -> str | None:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    for key in keyring.known_keys():
        with contextlib.suppress(InvalidTag, ValueError):
            data = AESSIV(key).decrypt(base64.urlsafe_b64decode(reference[1] + "=="), None)
            return data.rstrip(b"\0").decode(errors="surrogatepass")
    return None
