"""Debezium's own connectors, reading a real database."""

import json
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from support.servers import program
from support.servers.kafka import QUICK_START, jars

_HERE = Path(__file__).parent
_PREFIX = "db"


class Message(NamedTuple):
    key: Any
    value: Any

    def bare(self):
        """As a converter with schemas.enable=false writes it."""
        return Message(*(each and each["payload"] for each in self))


class Debezium:
    """One process with a connector for each mode, which is a dictionary of further settings."""

    def __init__(self, workspace, connection, modes):
        self._files = {name: workspace / f"{name}.properties" for name in modes}
        for number, (name, file) in enumerate(self._files.items(), 2):
            settings = {
                "name": name,
                "topic.prefix": _PREFIX,
                "custom.metric.tags": f"mode={name}",
                "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
                "schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
                "openlineage.integration.enabled": "false",
                "poll.interval.ms": 50,
                "skipped.operations": "none",
                "slot.name": f"slot_{uuid.uuid4().hex}",
                "database.server.id": number,
                "database.hostname": "127.0.0.1",
                **connection,
                **modes[name],
            }
            file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        java = [program("java", "default-jdk-headless"), *QUICK_START, "-Duser.timezone=UTC"]
        program("javac", "default-jdk-headless")
        classes = f"{jars(_HERE / 'debezium.pom.xml')}/*"
        command = [*java, "-cp", classes, _HERE / "Capture.java", *self._files.values()]
        self._process = workspace.spawn(*command)

    def messages(self, mode, table):
        file = Path(f"{self._files[mode]}.jsonl")
        lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
        found = map(json.loads, lines)
        return [Message(*rest) for topic, *rest in found if topic.endswith(f".{table}")]

    def await_messages(self, table, count):
        def have_come():
            return all(len(self.messages(mode, table)) >= count for mode in self._files)

        self._process.wait_until(have_come, f"{count} messages of {table}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
