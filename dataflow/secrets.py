"""`${env:NAME}` in options: expanded where a connector runs, and hidden again in what we keep."""

import os
import re

from tailrace.dataflow.errors import TailraceError

ENV_REFERENCE = re.compile(r"\$\{env:(\w+)\}")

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


def substitutions() -> list[tuple[str, str]]:
    """Each value that this process has expanded with its reference, longest value first."""
    return sorted(_reference_by_value.items(), key=lambda pair: -len(pair[0]))


def redact(text: str) -> str:
    """Put the reference back wherever an expanded value appears."""
    references = dict(substitutions())
    if not references:
        return text
    return re.sub("|".join(map(re.escape, references)), lambda value: references[value[0]], text)
