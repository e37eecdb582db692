import base64
import io
import json

import fastavro
import pytest

from support.connectors.formats import datum, framed, record_of
from support.connectors.plugins import install_plugin

PLUGIN = '''
"""Messages in a file, one a line in Base64."""
import base64, pathlib
import pyarrow as pa
from tailrace.connectors import Connector, NoRows, Reader, Sink, Source, Split, Writer
from tailrace.connectors.formats.message_decoder import MessageDecoder
from tailrace.connectors.formats.message_encoder import MessageEncoder
from tailrace.connectors.formats.message_options import MessageSinkOptions, MessageSourceOptions

class InOptions(MessageSourceOptions):
    @property
    def default_subject(self): return "in"

class In(Source, Reader):
    options_model, bounded = InOptions, True
    def __init__(self, options, table):
        super().__init__(options, table)
        self.decoder = MessageDecoder(options, table)
    def infer_schema(self): return self.decoder.infer_schema()
    def splits(self, known): return [] if known else [Split("all", b"")]
    def open(self, split, columns, metadata):
        self.columns, self.done = columns, split.position
        return self
    def position(self): return self.done
    def poll(self, max_records):
        if self.done: return NoRows.ENDED
        lines = pathlib.Path(self.table.resolve("in")).read_text().split()
        messages, self.done = pa.array(map(base64.b64decode, lines)), b"done"
        positions = lambda numbers: pa.array(map(str, numbers))
        return self.decoder.chunk(messages, self.columns, [], positions=positions)

class Out(Sink, Writer):
    options_model, single_writer = MessageSinkOptions, True
    def __init__(self, options, table):
        super().__init__(options, table)
        self.encoder = MessageEncoder(options, table)
    def open(self, scope, writer): return self
    def write(self, batch):
        with open(self.table.resolve("out"), "ab") as file:
            for value in self.encoder.encode(batch).values.to_pylist():
                file.write(base64.b64encode(value) + b"\\n")

lines = Connector(source=In, sink=Out)
'''
JOB = """
CREATE TABLE orders {columns}
WITH (connector = 'lines', format = 'avro', bad_data = 'reject', {registry});
CREATE TABLE totals
WITH (connector = 'lines', format = 'avro', 'value.subject' = 'out', {registry});
INSERT INTO totals SELECT id + 1 AS id, unit FROM orders;
"""


@pytest.fixture
def job(workspace, monkeypatch, registry):
    install_plugin(workspace, monkeypatch, PLUGIN, "lines")
    old, new = record_of(id="int"), record_of(id="long", unit="string")
    new["fields"][1]["default"] = "EUR"
    messages = [
        framed(registry.add("in", old), datum(old, {"id": 1})),
        framed(99, b"\2"),
        framed(registry.add("in", new), datum(new, {"id": 2, "unit": "GBP"})),
    ]
    workspace.write("in", "\n".join(base64.b64encode(each).decode() for each in messages))
    registry.login = "me:open sesame"

    def write(secret, columns=""):
        monkeypatch.setenv("SECRET", secret)
        options = f"'schema_registry.endpoint' = '{registry.url}', 'schema_registry.api_key' = 'me'"
        options += ", 'schema_registry.api_secret' = '${env:SECRET}'"
        workspace.write("job.sql", JOB.format(columns=columns, registry=options))

    return write


def test_a_pipeline_takes_its_columns_from_a_registry_and_registers_its_own(
    workspace, registry, job
):
    job("open sesame")
    assert "1 bad" in workspace.run().stderr
    schema = json.loads(registry.schemas[registry.subjects["out"][0] - 1]["schema"])
    written = [base64.b64decode(line)[5:] for line in (workspace / "out").read_text().split()]
    rows = [fastavro.schemaless_reader(io.BytesIO(each), schema) for each in written]
    assert rows == [{"id": 2, "unit": "EUR"}, {"id": 3, "unit": "GBP"}]


def test_refused_credentials_fail_the_pipeline_and_reject_nothing(workspace, registry, job):
    job("hunter2", "(id BIGINT, unit TEXT)")
    stderr = workspace.run(expect=1).stderr
    assert f"127.0.0.1:{registry.port} refused access" in stderr
    assert "hunter2" not in stderr and "reject" not in stderr
