import os
import pty
import re
import select
import subprocess

import httpx
import pytest

from support.processes.cluster import TOKEN
from support.workspace import TAILRACE
from tailrace.controller.server.web.auth import (
    CODE_SECONDS,
    SESSION_SECONDS,
    SESSIONS_PATH,
    Credentials,
)

pytestmark = pytest.mark.xdist_group("console")


def ask(server, method, path, credential="", **headers):
    headers |= {"Authorization": f"Bearer {credential}"} if credential else {}
    return server.http.send(httpx.Request(method, server.url + path, headers=headers))


def test_a_code_buys_one_session_which_cannot_prolong_itself(server):
    assert f"{server.url}/ " in server.server.stdout and "code=" not in server.server.stdout
    url, code = server.tailrace("console").stdout.strip().split("/#code=")
    assert url == server.url
    assert ask(server, "GET", "/api/v1/pipelines", code).status_code == 401
    session = ask(server, "POST", SESSIONS_PATH, code).json()["session"]
    assert ask(server, "GET", "/api/v1/pipelines", session).status_code == 200
    for path in (SESSIONS_PATH, "/api/v1/console/codes"):
        for credential in (code, session, ""):
            assert ask(server, "POST", path, credential).status_code == 401
    assert not any(each in server.server.stderr for each in (code, session, TOKEN))


def test_only_the_files_are_open_and_no_other_origin_is_let_in(server):
    page = ask(server, "GET", "/")
    policy = page.headers["content-security-policy"]
    assert "frame-ancestors 'none'" in policy and "unsafe" not in policy
    for file in re.findall(r'"(static/.*?)"', page.text):
        assert ask(server, "GET", f"/{file}").status_code == 200
    assert "preact" in ask(server, "GET", "/static/LICENSES.txt").text
    for path in ("/static/%2e%2e/guard.py", "/static/%2e%2e/metrics"):
        assert ask(server, "GET", path).status_code == 404
    for method in ("GET", "OPTIONS"):
        answer = ask(server, method, "/api/v1/pipelines", TOKEN, Origin="http://other.invalid")
        assert not [name for name in answer.headers if re.match("access-control|set-cookie", name)]


def test_codes_and_sessions_expire_and_a_session_holds_on_any_controller():
    now = [1000.0]
    first, second, foreign = (Credentials(token, lambda: now[0]) for token in "aab")
    code, session = first.new_code(), first.new_session()
    now[0] += CODE_SECONDS
    assert not first.admit(f"Bearer {code}", SESSIONS_PATH)
    assert second.admit(f"Bearer {session}", "/metrics")
    assert not foreign.admit(f"Bearer {session}", "/metrics")
    assert not second.admit(f"Bearer 9{session}", "/metrics")
    now[0] += SESSION_SECONDS - CODE_SECONDS
    assert not first.admit(f"Bearer {session}", "/metrics")


@pytest.mark.soak
@pytest.mark.parametrize(
    ("output", "token", "signs_in"),
    [(pty.openpty, TOKEN, True), (os.pipe, "", True), (os.pipe, TOKEN, False)],
)
def test_the_link_that_a_server_prints_signs_in_unless_it_is_logged(
    output, token, signs_in, cluster, tmp_path
):
    ours, theirs = output()
    command = [TAILRACE, "serve", "--port", str(cluster.port), "--grpc-port", "0"]
    environment = os.environ | {"TAILRACE_TOKEN": token, "XDG_CONFIG_HOME": str(tmp_path)}
    with subprocess.Popen(command, stdout=theirs, cwd=tmp_path, env=environment) as serving:
        try:
            printed = ""
            while not (link := re.search(r"console is at \S+/(?:#code=(\S+))? ", printed)):
                assert select.select([ours], [], [], 60)[0], printed
                printed += os.read(ours, 4096).decode()
            answer = ask(cluster, "POST", SESSIONS_PATH, link[1])
            assert answer.status_code == (200 if signs_in else 401)
        finally:
            serving.kill()
            os.close(ours)
            os.close(theirs)
