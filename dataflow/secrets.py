"""`${env:NAME}` in options: expanded where a connector runs, and hidden again in what we keep."""

import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

from tailrace.dataflow.errors import TailraceError

ENV_REFERENCE = re.compile(r"\$\{env:(\w+)\}")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_SECRET_OPTION = re.compile(
    r"""(?i)(?:password|secret|token|access_key|authorization|user-info)['"`]?\s*=\s*'([^']+)"""
)
# As in a list of client settings, a connection string or a JAAS line.
_SECRET_SETTING = re.compile(r"""(?i)(?:password|secret|token)=("[^"]*|[^'",;&\s]+)""")
_HIDDEN = "***"
# Hiding a shorter one would blot out ordinary words, and so give it away.
_SHORTEST_HIDDEN = 4

_reference_by_value: dict[str, str] = {}


def expand(text: str, *, required: bool = True) -> str:
    """Replace each reference with its value. Unless `required`, an unset one is left as it is."""

    def value_of(reference: re.Match[str]) -> str:
        value = os.environ.get(reference[1])
        if value is None:
            if required:
                raise TailraceError(f"The environment variable {reference[1]} is not set.")
            return reference[0]
        # Paths come back from libraries without their scheme or closing slash.
        for form in (value, value.partition("://")[2].rstrip("/"), value.rstrip("/")):
            if form:
                _reference_by_value[form] = reference[0]
        return value

    return ENV_REFERENCE.sub(value_of, text)


def hide(secret: str) -> None:
    """Keep a secret that was written out, or is part of a longer value, out of messages too."""
    if len(secret) >= _SHORTEST_HIDDEN:
        _reference_by_value.setdefault(secret, _HIDDEN)


def without_secrets(url: str) -> str:
    """A URL for a message: without its user, password and query, any of which may be secret."""
    return re.sub(r"://[^/]*@", "://", re.split("[?#]", _URL_PASSWORD.sub("://", url))[0])


def masked(sql: str) -> str:
    """A line of a script with stars for the secrets that it spells out, and of the same length."""

    def starred(found: re.Match[str]) -> str:
        if ENV_REFERENCE.search(found[1]):
            return found[0]
        start, end = (place - found.start() for place in found.span(1))
        return found[0][:start] + "*" * (end - start) + found[0][end:]

    for pattern in (_URL_PASSWORD, _SECRET_OPTION, _SECRET_SETTING):
        sql = pattern.sub(starred, sql)
    return sql


def hide_password_in(url: str) -> None:
    if found := _URL_PASSWORD.search(url):
        # With its surroundings, since a password such as 'postgres' is also an ordinary word.
        for form in (found[1], unquote(found[1])):
            _reference_by_value.setdefault(f":{form}@", f":{_HIDDEN}@")


def substitutions() -> list[tuple[str, str]]:
    """Each value that this process has expanded or hidden, longest first, with its stand-in."""
    return sorted(_reference_by_value.items(), key=lambda pair: -len(pair[0]))


def adopt(others: Iterable[tuple[str, str]]) -> None:
    """Redact another process's `substitutions` in this one too."""
    _reference_by_value.update(others)


def redact(text: str) -> str:
    """Put the reference back wherever an expanded value appears."""
    references = dict(substitutions())
    if not references:
        return text
    return re.sub("|".join(map(re.escape, references)), lambda value: references[value[0]], text)
