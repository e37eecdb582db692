"""`${env:NAME}` in options: expanded where a connector runs, and hidden again in what we keep."""

import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.secrets.keyring import OLD_KEY_VARIABLE
from tailrace.dataflow.secrets.spans import ENV_REFERENCE as ENV_REFERENCE
from tailrace.dataflow.secrets.spans import HIDDEN, SEALED_REFERENCE, secret_spans, url_passwords

# Hiding a shorter one would blot out ordinary words, and so give it away.
_SHORTEST_HIDDEN = 4

_reference_by_value: dict[str, str] = {}


def expand(text: str, *, required: bool = True) -> str:
    """Replace each reference with its value. Unless `required`, an unset one is left as it is."""
    if required and SEALED_REFERENCE.search(text):
        raise TailraceError(
            "A secret in the script was sealed with a key that is missing here. Give the script "
            "and its --set values again with `tailrace update`, or start the server with its "
            f"earlier token or key in {OLD_KEY_VARIABLE}."
        )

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
        _reference_by_value.setdefault(secret, HIDDEN)


def hide_secrets_in(name: str, value: str) -> None:
    """Keep the secrets that an option spells out, such as a URL's password, out of messages."""
    passwords = url_passwords(value)
    for password in passwords:
        # With its surroundings, since a password such as 'postgres' is also an ordinary word.
        for form in (password, unquote(password)):
            _reference_by_value.setdefault(f":{form}@", f":{HIDDEN}@")
    for start, end in secret_spans(name, value):
        secret = value[start:end].strip("\"'")
        if secret not in passwords and not ENV_REFERENCE.search(secret):
            hide(secret)
            hide(unquote(secret))


def without_secrets(url: str) -> str:
    """A URL for a message: without its user, password and query, any of which may be secret."""
    for password in url_passwords(url):
        url = url.replace(f":{password}@", "@")
    return re.sub(r"://[^/]*@", "://", re.split("[?#]", url)[0])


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
