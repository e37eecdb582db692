"""A client of Confluent's schema registry API."""

import contextlib
import json
import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit
from uuid import UUID

import httpx

from tailrace.connectors import OutageError, RetryableError, RetryPolicy, Table, TailraceError
from tailrace.connectors.api.tls import TlsFiles
from tailrace.connectors.formats.message_options import SchemaOptions, headers_of

_TIMEOUT_SECONDS = 5
RETRY = RetryPolicy(tries=3, first_pause=0.4, quiet=True)
_MAX_ANSWER_BYTES = 16 << 20
_MAX_REFERENCES = 200
_NO_SUCH_SUBJECT, _NO_SUCH_VERSION, _NO_SUCH_SCHEMA = 40401, 40402, 40403
_NOT_REGISTERED = (_NO_SUCH_SUBJECT, _NO_SUCH_VERSION, _NO_SUCH_SCHEMA)
_ITEMS = "[]"  # Where an answer that is a list is kept.
_TRANSIENT_STATUSES = (408, 429)
# Each context has its own ids and subjects.
_CONTEXT = re.compile(r":\.[^:]*:")


@dataclass(frozen=True)
class Registered:
    """A schema as a registry holds it."""

    kind: str
    """AVRO, PROTOBUF or JSON."""
    text: str
    references: Sequence[tuple[str, str]] = ()
    """The name and text of all that it imports, each after its own imports."""


class _ForbiddenError(TailraceError):
    """The registry knows the login, but does not allow it this."""


class SchemaRegistry:
    """One table's registry. Its failures are the pipeline's, never a message's."""

    def __init__(self, options: SchemaOptions, table: Table, *, is_protobuf: bool) -> None:
        self._options, self._table = options, table
        parts = urlsplit(options.registry_endpoint or "")
        port = parts.port or (443 if parts.scheme == "https" else 80)
        self._name = f"The schema registry at {parts.hostname}:{port}"
        # A descriptor, where the registry offers one, spares compiling the text.
        self._query = {"format": "serialized"} if is_protobuf else {}
        self._versions: dict[str, dict[str, Any]] = {}
        self._context = _context_of(options.chosen_subject or "")

    def by_id(self, schema_id: int | UUID) -> Registered | None:
        if isinstance(schema_id, UUID):
            # Older registries have no such path.
            path, lacking = f"schemas/guids/{schema_id}", [_NO_SUCH_SCHEMA, 404]
        elif schema_id < 0:
            return None
        else:
            # With the whole subject, some registries would miss schemas that are named by record.
            query = f"?subject={quote(self._context)}" if self._context else ""
            path, lacking = f"schemas/ids/{schema_id}{query}", [_NO_SUCH_SCHEMA]
        found = self._ask(path, f"the schema {schema_id}", may_lack=lacking)
        return None if found is None else self._with_references(found)

    def latest(self, subject: str) -> Registered:
        found = self._ask(f"{_path(subject)}/versions/latest", f"the subject '{subject}'")
        return self._with_references(found)

    def versions(self, subject: str) -> list[Registered]:
        """The subject's schemas, the latest first."""
        path, what = f"{_path(subject)}/versions", f"the subject '{subject}'"
        listed = self._ask(path, what, key=_ITEMS, may_lack=_NOT_REGISTERED)
        numbers = sorted(map(int, listed[_ITEMS]), reverse=True) if listed else []
        return [self._with_references(self._ask(f"{path}/{number}", what)) for number in numbers]

    def register(self, subject: str, schema: Registered) -> int:
        """Register a schema and return its id.

        Imports go under their own names, as in Confluent.
        """
        references: list[dict[str, Any]] = []
        for name, text in schema.references:
            body = {"schemaType": schema.kind, "schema": text, "references": list(references)}
            own = self._context + name
            found = self._registered(own, body)
            if "version" not in found:
                found = self._ask(_path(own), f"the subject '{own}'", body, "version")
            references.append({"name": name, "subject": own, "version": found["version"]})
        body = {"schemaType": schema.kind, "schema": schema.text, "references": references}
        return int(self._registered(subject, body)["id"])

    def check(self, subject: str, schema: Registered) -> None:
        """Raise if the registry says that it would refuse the schema. Nothing is registered."""
        references: list[dict[str, Any]] = []
        named = [(name, self._context + name, text) for name, text in schema.references]
        for name, own, text in [*named, ("", subject, schema.text)]:
            body = {"schemaType": schema.kind, "schema": text, "references": list(references)}
            if (found := self._look_up(own, body)) is None:
                # What imports this one cannot be judged until this one is registered.
                return self._check_compatibility(own, body)
            references.append({"name": name, "subject": own, "version": found.get("version")})
        return None

    def _check_compatibility(self, subject: str, body: dict[str, Any]) -> None:
        status, answer = self._send(f"compatibility/{_path(subject)}/versions?verbose=true", body)
        # Any other answer means a new subject, or a registry that does not tell.
        if status == 422 or answer.get("is_compatible") is False:
            reason = str(answer.get("messages") or answer.get("message") or "no reason is given")
            raise TailraceError(
                f"{self._name} finds the schema incompatible with the subject '{subject}': "
                f"{reason[:500]}"
            )

    def _look_up(self, subject: str, body: dict[str, Any]) -> dict[str, Any] | None:
        with contextlib.suppress(_ForbiddenError):  # A login may have only the right to register.
            what = f"the subject '{subject}'"
            found: dict[str, Any] | None = self._ask(
                _path(subject), what, body, may_lack=_NOT_REGISTERED
            )
            return found
        return None

    def _registered(self, subject: str, body: dict[str, Any]) -> dict[str, Any]:
        """Look the schema up, or else register it. A read-only login can use one that is there."""
        try:
            path, what = f"{_path(subject)}/versions", f"the subject '{subject}'"
            found: dict[str, Any] = self._look_up(subject, body) or self._ask(path, what, body)
            return found
        except _ForbiddenError:
            raise TailraceError(
                f"{self._name} does not let this login register a schema in the subject "
                f"'{subject}' (HTTP 403). Grant that, or give the table a schema that the subject "
                "has, with avro.schema or protobuf.schema."
            ) from None

    def _with_references(self, found: dict[str, Any]) -> Registered:
        texts: dict[str, str] = {}
        seen: set[str] = set()

        def gather(schema: dict[str, Any], context: str) -> None:
            for reference in schema.get("references") or ():
                name, subject = reference["name"], reference["subject"]
                subject = subject if _context_of(subject) else context + subject
                if name not in seen:
                    seen.add(name)
                    if len(seen) > _MAX_REFERENCES:
                        raise TailraceError(
                            f"{self._name} has a schema with over {_MAX_REFERENCES} references."
                        )
                    path = f"{_path(subject)}/versions/{int(reference['version'])}"
                    if path not in self._versions:  # Old messages outlive a deleted subject.
                        what = f"the referenced subject '{subject}'"
                        self._versions[path] = self._ask(f"{path}?deleted=true", what)
                    gather(self._versions[path], _context_of(subject))
                    texts[name] = self._versions[path]["schema"]

        gather(found, self._context)
        return Registered(found.get("schemaType") or "AVRO", found["schema"], list(texts.items()))

    def _ask(
        self,
        path: str,
        what: str,
        body: dict[str, Any] | None = None,
        key: str | None = None,
        *,
        may_lack: Sequence[int] = (),
    ) -> Any:
        status, answer = self._send(path, body)
        if status == 200 and (key or ("id" if body else "schema")) in answer:
            return answer
        # Any other 404 is a wrong endpoint, which must not turn every message into a reject.
        if status == 404 and answer.get("error_code") in may_lack:
            return None
        if status in (401, 403):
            raise (_ForbiddenError if status == 403 else TailraceError)(
                f"{self._name} refused access to {what} (HTTP {status}). "
                "Check schema_registry.api_key and schema_registry.api_secret."
            )
        reason = str(answer.get("message") or "is the endpoint a schema registry's?")[:500]
        raise TailraceError(f"{self._name} answered HTTP {status} for {what}: {reason}")

    def _send(self, path: str, body: dict[str, Any] | None) -> tuple[int, dict[str, Any]]:
        return RETRY.call(lambda: self._send_once(path, body))

    def _send_once(self, path: str, body: dict[str, Any] | None) -> tuple[int, dict[str, Any]]:
        url = httpx.URL(path) if body else httpx.URL(path).copy_merge_params(self._query)
        try:
            with self._client.stream("POST" if body else "GET", url, json=body) as response:
                if (status := response.status_code) < 500 and status not in _TRANSIENT_STATUSES:
                    return status, _json_object(response)
        except httpx.HTTPError as error:
            problem = str(error) or type(error).__name__
            if "CERTIFICATE_VERIFY_FAILED" in problem:
                raise TailraceError(
                    f"{self._name} has a certificate that is not trusted. "
                    "Set schema_registry.ca_file to its authority's."
                ) from None
            # A timeout has taken long enough, so only the pipeline's restart tries again.
            kind = RetryableError if isinstance(error, httpx.TimeoutException) else OutageError
            raise kind(f"{self._name} cannot be reached: {problem}.") from None
        raise OutageError(f"{self._name} cannot be reached: it answered HTTP {status}.")

    @cached_property
    def _client(self) -> httpx.Client:
        options = self._options
        url = httpx.URL(options.registry_endpoint or "")
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        headers |= headers_of(options.registry_headers)
        if options.registry_bearer_token:
            headers["Authorization"] = f"Bearer {options.registry_bearer_token.get_secret_value()}"
        return httpx.Client(
            base_url=url.copy_with(userinfo=b""),  # httpx logs each request's URL.
            auth=options.registry_login or ((url.username, url.password) if url.userinfo else None),
            headers=headers,
            verify=self._tls() or True,
            timeout=_TIMEOUT_SECONDS,
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    def _tls(self) -> ssl.SSLContext | None:
        options = self._options
        files = (options.registry_ca_file, options.registry_cert_file, options.registry_key_file)
        found = TlsFiles(*(self._table.resolve(name) if name else None for name in files))
        return found.load(self._table, "schema_registry") if any(found) else None


def _context_of(subject: str) -> str:
    found = _CONTEXT.match(subject)
    return found[0] if found else ""


def _path(subject: str) -> str:
    return f"subjects/{quote(subject, safe='').replace('.', '%2E')}"


def _json_object(response: httpx.Response) -> dict[str, Any]:
    data = bytearray()
    for piece in response.iter_bytes():
        data += piece
        if len(data) > _MAX_ANSWER_BYTES:
            return {"message": "its answer is too long"}
    try:
        answer = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    if isinstance(answer, list):
        return {_ITEMS: answer}
    return answer if isinstance(answer, dict) else {}
