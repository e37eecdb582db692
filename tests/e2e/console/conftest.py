import contextlib

import pytest

from support.processes.cluster import Cluster
from support.servers.browser import open_browser, sign_in
from support.workspace import open_workspace


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    with (
        open_workspace(tmp_path_factory.mktemp("console")) as workspace,
        contextlib.closing(Cluster(workspace)) as cluster,
    ):
        cluster.serve("--scheduler", "embedded")
        yield cluster


@pytest.fixture
def server(running_server):
    yield running_server
    for pipeline in running_server.client.list():
        running_server.client.delete(pipeline["name"], force=True)


@pytest.fixture
def stranger(browser):
    """A page that has not signed in. It must throw nothing, and stay within its security policy."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        yield page
    assert faults == []


@pytest.fixture
def page(stranger, server):
    sign_in(stranger, server)
    return stranger
