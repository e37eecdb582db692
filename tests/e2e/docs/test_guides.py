"""Each guide is followed from top to bottom, with the installed wheel and real servers."""

import re
import shlex
import shutil
import sys

import pytest

from support.docs.manual import ROOT, blocks
from support.processes.wheel import shares_the_wheel
from support.servers import program
from support.servers.kafka import Broker
from support.workspace import free_port

pytestmark = shares_the_wheel


@pytest.fixture
def follow(reader):
    def followed(name, edit=str, **variables):
        reader.follow(blocks(f"docs/guides/{name}.md"), edit, **variables)

    return followed


def test_every_guide_is_followed_here():
    for page in (ROOT / "docs/guides").glob("*.md"):
        assert f"test_{page.stem.replace('-', '_')}" in globals()


def test_writing_a_connector(follow, workspace):
    # Other tests share the wheel's environment, so the plugin goes into a folder of its own.
    pip = f"{shlex.quote(sys.executable)} -m pip install --no-deps --no-build-isolation"
    follow(
        "writing-a-connector",
        lambda text: text.replace("pip install", f"{pip} --target site"),
        PYTHONPATH=workspace / "site",
    )


def test_kafka_to_a_lake(follow, workspace, tmp_path):
    shutil.copy(ROOT / "examples/clicks/produce.py", workspace.folder)
    with Broker(tmp_path) as broker:
        follow("kafka-to-a-lake", KAFKA=broker.address)


def test_mirroring_a_database(follow, postgres):
    program("psql", "postgresql")
    shop, warehouse = postgres.new_database(), postgres.new_database()
    follow("mirroring-a-database", SHOP_URL=shop, WAREHOUSE_URL=warehouse)


def test_changing_a_pipeline(follow):
    program("sqlite3", "sqlite3")
    program("jq", "jq")
    follow("changing-a-pipeline")


def test_pipelines_in_git(follow):
    follow("pipelines-in-git")


def test_deploying(follow, postgres):
    program("openssl", "openssl")
    ports = {port: str(free_port()) for port in ("5115", "5116", "5215", "5216")}
    follow(
        "deploying",
        lambda text: re.sub(rf"\b({'|'.join(ports)})\b", lambda port: ports[port[0]], text),
        DATABASE_URL=postgres.new_database(),
    )


def test_alerting(follow):
    program("openssl", "openssl")
    program("curl", "curl")
    follow("alerting")
