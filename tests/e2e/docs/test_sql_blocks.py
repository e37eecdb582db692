"""Every `sql` block compiles, and runs if it can. SQL for PostgreSQL itself is a `pgsql` block."""

import re
import socket
import sys

import psycopg
import pyarrow as pa
import pytest

from support.docs.manual import PAGES, Block, blocks
from support.docs.manual_sql import VARIABLES, needs_a_server, udf_files, whole_script, write_inputs
from tailrace.compiler import compile_sql
from tailrace.connectors.api.registry import find_connector
from tailrace.dataflow.errors import CompileError

ALL = blocks(*PAGES, language="sql")
ONLY_FLAGS = [each for each in ALL if re.fullmatch(r"(-- tailrace:.*\n)+", each.text)]
SCRIPTS = [each for each in ALL if each not in ONLY_FLAGS]
# test_guides.py and test_walkthroughs.py run these pages' scripts, on the pages' own input.
FOLLOWED = ("docs/guides/", "README.md")
ENDING = [
    block
    for block in SCRIPTS
    if not block.page.startswith(FOLLOWED)
    if not needs_a_server(whole_script(block)) and "watch = 'true'" not in whole_script(block)
]

COLUMNS_ON_A_SERVER = pa.schema({"customer": pa.int64(), "total": pa.int64()})


@pytest.fixture
def compile_block(workspace, monkeypatch, inspect_in_process):
    def compiled(block):
        script = whole_script(block)
        for name in re.findall(r"\$\{env:(\w+)", script):
            is_database = re.search(rf"\burl = '\$\{{env:{name}", script)
            scheme = "postgresql" if is_database else "ws" if "websocket" in script else "http"
            monkeypatch.setenv(name, f"{scheme}://127.0.0.1/x" if "URL" in name else "s3cret")
        folder, files = str(workspace.folder), udf_files(block)
        # The guide's scripts are in one folder, and what they include is in another.
        beside = (each for each in blocks(block.page) if each.file_name and "INCLUDE" in script)
        includes = {f"../{each.file_name}": each.text for each in beside}
        return compile_sql(
            script,
            filename=str(block),
            base_folder=folder,
            variables=VARIABLES,
            includes=includes,
            udf_files=files,
        )

    write_inputs(workspace)
    # The pages' addresses are made up, so nothing may be asked of them.
    for name in ("kafka", "postgres_cdc"):
        source = find_connector(name).source
        monkeypatch.setattr(source, "infer_schema", lambda _: COLUMNS_ON_A_SERVER)
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect"), (psycopg, "connect")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("It used the network."))
    return compiled


@pytest.mark.parametrize("block", SCRIPTS, ids=str)
def test_a_block_compiles(block, compile_block):
    plan = compile_block(block)
    assert any(node.HasField("sink") for node in plan.nodes)


@pytest.mark.parametrize(
    ("text", "mistake"),
    [
        ("SELECT tip FROM trips;", "tip"),
        ("CREATE TABLE t (n INT) WITH (connector = 'http', port = '1', prot = '2');", "prot"),
    ],
)
def test_a_wrong_fragment_does_not(text, mistake, compile_block):
    with pytest.raises(CompileError, match=mistake):
        compile_block(Block("docs/sql.md", 1, "sql", text, ""))


@pytest.mark.soak
@pytest.mark.parametrize("block", ENDING, ids=str)
def test_a_block_that_needs_no_server_runs(block, workspace):
    write_inputs(workspace)
    workspace.write("job.sql", whole_script(block))
    flags = [f"--set={name}={value}" for name, value in VARIABLES.items()]
    for name, source in udf_files(block).items():
        workspace.write(name, source)
        flags.append(f"--udf={name}")
    workspace.run(*flags)

    # The lakes' pages go on to read the table that was written.
    after = next((each for each in blocks(block.page) if each.line > block.line), None)
    if block.page.startswith("docs/connectors/") and after and after.language == "python":
        *statements, table = after.text.splitlines()
        program = "\n".join([*statements, f"print(len({table}))"])
        assert workspace.spawn(sys.executable, "-c", program).finish().stdout == "2\n"
