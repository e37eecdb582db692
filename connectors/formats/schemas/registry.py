"""A client of Confluent's schema registry API."""

import json
import re
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from tailrace.connectors.formats.schemas.options import SchemaOptions
from tailrace.connectors.table import Table
from tailrace.dataflow.errors import RetryableError, TailraceError

_TIMEOUT_SECONDS = 5
_PAUSES_SECONDS = (0.2, 0.8)
_MAX_ANSWER_BYTES = 16 << 20
_MAX_REFERENCES = 200
_NO_SUCH_SCHEMA = 40403
_PASSING_STATUSES = (408, 429)
# Each context has its own ids and subjects.
_CONTEXT = re.compile(r":\.[^:]*:")


@dataclass(frozen=True)
class Registered:
    kind: str
    """AVRO, PROTOBUF or JSON."""
    text: str
    references: Sequence[tuple[str, str]] = ()
    """The name and text of all that it imports, each after its own imports."""


class SchemaRegistry:
    """Its failures are the pipeline's, never a message's. It keeps no connection open."""

    def __init__(self, options: SchemaOptions, table: Table, *, is_protobuf: bool) -> None:
        self._options, self._table = options, table
        parts = urlsplit(options.registry_endpoint or "")
        port = parts.port or (443 if parts.scheme == "https" else 80)
        self._name = f"The schema registry at {parts.hostname}:{port}"
        # A descriptor, where the registry offers one, spares compiling the text.
        self._query = {"format": "serialized"} if is_protobuf else {}
        self._versions: dict[str, dict[str, Any]] = {}
        self._context = _context_of(options.chosen_subject or "")

    def by_id(self, schema_id: int) -> Registered | None:
        # With the whole subject, some registries would miss schemas that are named by record.
        query = f"?subject={quote(self._context)}" if self._context else ""
        path = f"schemas/ids/{schema_id}{query}"
        found = self._ask(path, f"the schema {schema_id}", may_lack=True)
        return None if found is None else self._with_references(found)

    def latest(self, subject: str) -> Registered:
        found = self._ask(f"{_path(subject)}/versions/latest", f"the subject '{subject}'")
        return self._with_references(found)

    def register(self, subject: str, schema: Registered) -> int:
        """Its id. What it imports is registered under the import's name, as Confluent does."""
        references: list[dict[str, Any]] = []
        for name, text in schema.references:
            body = {"schemaType": schema.kind, "schema": text, "references": list(references)}
            own = self._context + name
            self._ask(f"{_path(own)}/versions", f"the subject '{own}'", body)
            version = self._ask(_path(own), f"the subject '{own}'", body, "version")["version"]
            references.append({"name": name, "subject": own, "version": version})
        body = {"schemaType": schema.kind, "schema": schema.text, "references": references}
        return int(self._ask(f"{_path(subject)}/versions", f"the subject '{subject}'", body)["id"])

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
        may_lack: bool = False,
    ) -> Any:
        status, answer = self._send(path, body)
        if status == 200 and (key or ("id" if body else "schema")) in answer:
            return answer
        # Any other 404 is a wrong endpoint, which must not turn every message into a reject.
        if may_lack and status == 404 and answer.get("error_code") == _NO_SUCH_SCHEMA:
            return None
        if status in (401, 403):
            raise TailraceError(
                f"{self._name} refused access to {what} (HTTP {status}). "
                "Check schema_registry.api_key and schema_registry.api_secret."
            )
        reason = str(answer.get("message") or "is the endpoint a schema registry's?")[:500]
        raise TailraceError(f"{self._name} answered HTTP {status} for {what}: {reason}")

    def _send(self, path: str, body: dict[str, Any] | None) -> tuple[int, dict[str, Any]]:
        url = httpx.URL(path) if body else httpx.URL(path).copy_merge_params(self._query)
        for pause in (*_PAUSES_SECONDS, 0):
            try:
                with self._client.stream("POST" if body else "GET", url, json=body) as response:
                    status = response.status_code
                    if status < 500 and status not in _PASSING_STATUSES:
                        return status, _json_object(response)
                    problem = f"it answered HTTP {status}"
            except httpx.HTTPError as error:
                problem = str(error) or type(error).__name__
                if "CERTIFICATE_VERIFY_FAILED" in problem:
                    raise TailraceError(
                        f"{self._name} has a certificate that is not trusted. "
                        "Set schema_registry.ca_file to its authority's."
                    ) from None
                if isinstance(error, httpx.TimeoutException):
                    break
            time.sleep(pause)
        raise RetryableError(f"{self._name} cannot be reached: {problem}.")

    @cached_property
    def _client(self) -> httpx.Client:
        options, verify = self._options, None
        url = httpx.URL(options.registry_endpoint or "")
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        if options.registry_bearer_token:
            headers["Authorization"] = f"Bearer {options.registry_bearer_token.get_secret_value()}"
        if options.registry_ca_file:
            try:
                verify = ssl.create_default_context(
                    cafile=self._table.resolve(options.registry_ca_file)
                )
            except OSError as error:
                raise TailraceError(f"Cannot read schema_registry.ca_file: {error}.") from None
        return httpx.Client(
            base_url=url.copy_with(userinfo=b""),  # httpx logs each request's URL.
            auth=options.registry_login or ((url.username, url.password) if url.userinfo else None),
            headers=headers,
            verify=verify or True,
            timeout=_TIMEOUT_SECONDS,
            limits=httpx.Limits(max_keepalive_connections=0),
        )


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
    return answer if isinstance(answer, dict) else {}
