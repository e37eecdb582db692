"""A schema registry on loopback, which follows Confluent's REST API as far as clients use it."""

import base64
import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest


class Registry:
    """It hands a schema back as it was registered."""

    def __init__(self, login=None, tls=None):
        self.login = login
        self.schemas = []
        self._by_context = {"": self.schemas}
        self.subjects = {}
        self.requests = []
        self.headers = {}
        """Those of the last request."""
        self.is_read_only = False
        self.incompatibilities = []
        """What it finds wrong with any schema whose compatibility it is asked about."""
        self.failures = []
        """The statuses to answer the next requests with."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, subject, schema, kind="AVRO", references=()):
        text = schema if isinstance(schema, str) else json.dumps(schema)
        entry = {"schema": text, "references": list(references)}
        entry |= {} if kind == "AVRO" else {"schemaType": kind}
        if entry not in (schemas := self._schemas_beside(subject)):
            schemas.append(entry)
        schema_id, versions = schemas.index(entry) + 1, self.subjects.setdefault(subject, [])
        if schema_id not in versions:
            versions.append(schema_id)
        return schema_id

    def _schemas_beside(self, subject):
        return self._by_context.setdefault(re.match(r"(:\.[^:]*:)?", subject)[0], [])

    def answer(self, path, query, body):
        if found := re.fullmatch(r"/schemas/ids/(\d+)", path):
            schemas = self._schemas_beside(parse_qs(query).get("subject", [""])[0])
            known = 0 < int(found[1]) <= len(schemas)
            return schemas[int(found[1]) - 1] if known else _error(40403, "Schema not found")
        if found := re.fullmatch(r"/schemas/guids/([-\w]+)", path):
            number = uuid.UUID(found[1]).int
            known = 0 < number <= len(self.schemas)
            return self.schemas[number - 1] if known else _error(40403, "Schema not found")
        if re.fullmatch(r"/compatibility/subjects/[^/]+/versions", path):
            return {"is_compatible": not self.incompatibilities, "messages": self.incompatibilities}
        found = re.fullmatch(r"/subjects/([^/]+)(/versions(?:/(\w+))?)?", path)
        if not found:
            return _error(404, "HTTP 404 Not Found")
        subject = unquote(found[1])
        if body and found[2]:
            kind, references = body.get("schemaType", "AVRO"), body.get("references") or ()
            if self.is_read_only:
                return _error(40301, "User is denied operation Write")
            number = self.add(subject, body["schema"], kind, references)
            return {"id": number, "guid": str(uuid.UUID(int=number))}
        if found[2] and not found[3] and subject in self.subjects:
            return list(range(1, len(self.subjects[subject]) + 1))
        schemas = self._schemas_beside(subject)
        versions = [
            {**schemas[each - 1], "id": each, "version": version, "subject": subject}
            for version, each in enumerate(self.subjects.get(subject, ()), 1)
        ]
        if body:
            versions = [each for each in versions if each["schema"] == body["schema"]]
        elif found[3] != "latest":
            versions = [each for each in versions if str(each["version"]) == found[3]]
        return versions[-1] if versions else _error(40401, f"Subject '{subject}' not found.")


def _error(code, message):
    return {"error_code": code, "message": message}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, path = self.server.registry, urlsplit(self.path).path
        registry.requests.append(path)
        registry.headers = self.headers
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        login = registry.login and f"Basic {base64.b64encode(registry.login.encode()).decode()}"
        if registry.failures:
            answer = _error(registry.failures.pop(0), "Refused")
        elif login and self.headers.get("Authorization") != login:
            answer = _error(401, "Unauthorized")
        else:
            answer = registry.answer(path, urlsplit(self.path).query, body)
        data = json.dumps(answer).encode()
        self.send_response(int(str(answer["error_code"])[:3]) if "error_code" in answer else 200)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with Registry() as running:
        yield running
