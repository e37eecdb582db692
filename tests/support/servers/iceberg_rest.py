"""As much of Iceberg's REST catalog protocol as a writer uses, over pyiceberg's SQL catalog."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

from pyiceberg import exceptions
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableRequest

TOKEN = "the-right-token"
_STATUSES = {
    exceptions.NoSuchNamespaceError: 404,
    exceptions.NoSuchTableError: 404,
    exceptions.CommitFailedException: 409,
    exceptions.NamespaceAlreadyExistsError: 409,
    exceptions.TableAlreadyExistsError: 409,
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self._refuse(401, f"Not a token: {self.headers.get('Authorization')}")
        try:
            answer = self._answer(urlsplit(self.path).path.split("/")[2:], body)
        except tuple(_STATUSES) as error:
            return self._refuse(_STATUSES[type(error)], str(error), type(error).__name__)
        if self.command == "POST" and self.server.lost_answers:
            self.server.lost_answers -= 1
            return self._refuse(504, "The answer was lost.")
        return self._send(200, answer)

    do_POST = do_GET

    def _answer(self, path, body):
        catalog, given = self.server.catalog, json.loads(body or "{}")
        match self.command, *path:
            case "GET", "config":
                return {"defaults": {}, "overrides": {}}
            case "POST", "namespaces":
                catalog.create_namespace(tuple(given["namespace"]))
                return given
            case "GET", "namespaces", name:
                return {"namespace": [name], "properties": catalog.load_namespace_properties(name)}
            case "POST", "namespaces", name, "tables":
                table = catalog.create_table(
                    (name, given["name"]),
                    Schema.model_validate(given["schema"]),
                    given.get("location"),
                    PartitionSpec.model_validate(given["partition-spec"]),
                    properties=given["properties"],
                )
            case "GET", "namespaces", name, "tables", table_name:
                table = catalog.load_table((name, table_name))
            case "POST", "namespaces", name, "tables", table_name:
                request = CommitTableRequest.model_validate_json(body)
                table = catalog.load_table((name, table_name))
                table = catalog.commit_table(table, request.requirements, request.updates)
        metadata = json.loads(table.metadata.model_dump_json())
        return {"metadata-location": table.metadata_location, "metadata": metadata}

    def _refuse(self, status, message, kind="RESTException"):
        self._send(status, {"error": {"message": message, "type": kind, "code": status}})

    def _send(self, status, answer):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(catalog):
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.catalog, server.lost_answers = catalog, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
