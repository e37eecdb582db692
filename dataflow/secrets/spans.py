"""Finding the secrets that the value of an option spells out."""

import re
from collections.abc import Callable, Iterable, Iterator

Span = tuple[int, int]

ENV_REFERENCE = re.compile(r"\$\{env:(\w+)\}")
SEALED_REFERENCE = re.compile(r"\$\{secret:([A-Za-z0-9_-]{43,})\}")
REFERENCE = re.compile(f"{ENV_REFERENCE.pattern}|{SEALED_REFERENCE.pattern}")
HIDDEN = "***"

# How the name of a secret ends, whether it is an option, a setting or a query parameter.
_NAME = (
    r"(?:pass?w(?:or)?d|passphrase|pwd|secret|token|credentials?|authorization|cookie|signature"
    r"|(?:api|access|account|private|secret)[._-]?key|user[._-]info|key\.pem)"
)
_SECRET_NAME = re.compile(rf"(?i){_NAME}$")
# Database drivers take a password with a slash in it, so theirs goes on to the last '@'.
_URL_PASSWORD = re.compile(
    r"(?i)(?<![\w+])(?:(?:https?|wss?)://[^/:\s]*:([^/]+)@"
    r"|(?!https?:|wss?:)[\w+]+://[^/:\s]*:((?:(?!://).)+)@)"
)
_INSIDE_A_VALUE = (
    _URL_PASSWORD,
    re.compile(r"(?i)\b(?:nats|tls|https?|wss?)://([^/:@\s]+)@"),  # A token in place of a user.
    re.compile(rf"(?i)[?&](?:[\w.-]*{_NAME}|key|sig|code|auth|pass)=([^&#\s]+)"),
    # A list of client settings, a connection string or a JAAS line.
    re.compile(
        rf"""(?i)(?<![^\s,;])[\w.-]*{_NAME}\s*=\s*"""
        r"""("(?:\\.|[^"\\])+"?|'(?:\\.|[^'\\])+'?|[^"',;\s][^,;\s]*)"""
    ),
    re.compile(rf'(?i){_NAME}"\s*:\s*"((?:\\.|[^"\\])+)'),  # JSON.
    re.compile(r"(?i)(?:authorization|api-key)\s*:\s*([^,\s][^,\n]*)"),
)
_SERVER_URL = re.compile(r"\s*[\w+]+://(?:([^/?#]*)@)?[^/?#]*/?(.*)", re.DOTALL)
# What may stand beside a reference and be no secret, as in 'Authorization: Bearer ${env:TOKEN}'.
_PUNCTUATION = re.compile(r"""[\s,;:&?/{}"']*""")
_LEAD_IN = re.compile(
    _PUNCTUATION.pattern + r"""(?:[\w.-]+"?\s*[:=][\s"']*)?(?:(?i:bearer|basic|token)\s+)?"""
)


def secret_spans(name: str, value: str, *, is_declared: bool = False) -> list[Span]:
    """Where an option's secrets are. `is_declared` if its connector takes it as a SecretStr."""
    plain = REFERENCE.sub(lambda found: "x" * len(found[0]), value)
    if _SECRET_NAME.search(name):
        return [(0, len(value))]
    spans = [
        found.span(found.lastindex or 0)
        for pattern in _INSIDE_A_VALUE
        for found in pattern.finditer(plain)
    ]
    if is_declared:  # The server's address stays readable. A webhook's path is often its secret.
        url = _SERVER_URL.fullmatch(plain)
        spans += [url.span(1), url.span(2)] if url else [(0, len(value))]
    return merged(spans)


def url_passwords(value: str) -> list[str]:
    """The password of each URL in a value."""
    return [found[1] or found[2] for found in _URL_PASSWORD.finditer(value)]


def merged(spans: Iterable[Span]) -> list[Span]:
    """Spans in order, with none empty and none that touch."""
    result: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result


def replace_spans(
    text: str,
    spans: Iterable[Span],
    replacement: Callable[[str], str],
    references: re.Pattern[str] = REFERENCE,
) -> str:
    """Replace what is written out within the spans. The references in them stay."""
    parts, done = [], 0
    for span in merged(spans):
        for start, end in _written_out(text, span, references):
            parts += [text[done:start], replacement(text[start:end])]
            done = end
    return "".join(parts) + text[done:]


def masked_option(name: str, value: str, *, is_declared: bool = False) -> str:
    """An option's value with three stars for each secret, whether sealed or written out."""
    spans = secret_spans(name, value, is_declared=is_declared)
    return SEALED_REFERENCE.sub(HIDDEN, replace_spans(value, spans, lambda _: HIDDEN))


def _written_out(text: str, span: Span, references: re.Pattern[str]) -> Iterator[Span]:
    start, end = span
    for reference in references.finditer(text, start, end):
        if not _LEAD_IN.fullmatch(text, start, reference.start()):
            yield start, reference.start()
        start = reference.end()
    if start < end and (start == span[0] or not _PUNCTUATION.fullmatch(text, start, end)):
        yield start, end
