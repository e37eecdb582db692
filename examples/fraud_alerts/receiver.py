"""Stands in for the fraud team's system: appends each alert to alerts.json, once."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

seen_keys: set[str] = set()


class Alerts(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        alert = self.rfile.read(int(self.headers["Content-Length"]))
        # After a crash, the pipeline may send an alert again, with the same key.
        if (key := self.headers["Idempotency-Key"]) not in seen_keys:
            with open("alerts.json", "ab") as file:
                file.write(alert.strip() + b"\n")
            seen_keys.add(key)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


HTTPServer(("127.0.0.1", int(sys.argv[1])), Alerts).serve_forever()
