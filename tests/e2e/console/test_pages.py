"""The console in Chromium, against a real server."""

import re

import pytest
from playwright.sync_api import expect

from support.processes.cluster import TOKEN
from support.servers.browser import sign_in, sign_in_link
from support.workflows import consuming, workflow_job
from support.workspace import free_port

pytestmark = pytest.mark.xdist_group("console")

HTML = "<img src=x onerror=alert(1)><u>"
SINKS = "What readers of the sinks would see"
TICKS = """\
CREATE TABLE ticks WITH (connector = 'impulse', event_rate = '500');
CREATE TABLE out WITH (connector = 'blackhole');
INSERT INTO out SELECT counter % 3 AS k, count(*) AS n FROM ticks GROUP BY k;
"""


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name).click()


def confirm(page, verb):
    press(page.get_by_role("dialog"), verb)
    expect(page.get_by_role("dialog")).to_have_count(0)


def write(page, sql):
    page.get_by_role("textbox", name="SQL").press("Control+a")
    page.keyboard.press("Backspace")
    page.keyboard.insert_text(sql)


def card(page, title):
    return page.get_by_role("region", name=title)


def expect_status(page, status):
    expect(page.get_by_role("status", name="Status")).to_have_text(status)


def expect_as_text(part):
    expect(part).to_contain_text(HTML)
    assert part.page.locator("main img[src=x], main u").count() == 0


def test_a_pipeline_is_written_previewed_submitted_rescaled_and_stopped(page, server):
    expect(page.get_by_text("No pipelines yet")).to_be_visible()
    page.keyboard.press("n")
    write(page, TICKS.replace("counter % 3", "'😀' || countr"))
    page.keyboard.press("Control+s")
    expect(page.locator(".cm-lintRange-error")).to_have_text("countr")
    expect(page.get_by_role("alert")).to_contain_text(":3:")

    write(page, TICKS.replace("event_rate = '500'", "message_count = '30'"))
    page.keyboard.press("Control+Enter")
    expect(card(page, "Preview")).to_contain_text("Finished")
    rows = card(page, "Preview").locator("tbody tr").all_inner_texts()
    assert sorted(row.split() for row in rows) == [["0", "10"], ["1", "10"], ["2", "10"]]
    assert server.client.list() == []

    write(page, TICKS)
    page.get_by_label("Name", exact=True).fill("job")
    page.get_by_label("Parallelism").fill("1")
    page.get_by_label("Checkpoint interval").fill("200ms")
    press(page, "Submit")
    expect_status(page, "Running")
    assert server.client.status("job")["query"] == TICKS

    press(page, "Rescale")
    page.get_by_role("spinbutton").fill("2")
    page.keyboard.press("Enter")
    source = page.get_by_role("button", name="read ticks")
    expect(source).to_contain_text(re.compile(r"\u00d72.*in [1-9]"))
    expect(card(page, "Over time")).to_contain_text(re.compile("read [1-9]"))
    assert server.client.status("job")["parallelism"] == 2

    press(page, "Stop")
    confirm(page, "Stop")
    expect_status(page, "Stopped")
    stopped = server.client.status("job")
    follow(page, "Checkpoints")
    expect(page.locator("tbody td").first).to_have_text(str(stopped["last_checkpoint"]))
    page.keyboard.press("p")
    expect(page.get_by_role("row", name="job")).to_contain_text(f"{stopped['rows_read']:,}")


def test_html_in_names_rows_errors_logs_and_rejects_stays_text(page, server):
    good = [{HTML: HTML, "n": 2**53 + 1}]
    server.workspace.write_rows("markup/1.json", [*good, {HTML: "a", "n": HTML}])
    sql = f"""
        CREATE TABLE "{HTML}" ("{HTML}" TEXT, n BIGINT) WITH (
          connector = 'filesystem', path = '{server.workspace / "markup"}', format = 'json',
          watch = 'true', bad_data = 'reject');
        CREATE TABLE "to {HTML}" WITH (connector = 'blackhole');
        INSERT INTO "to {HTML}"
        SELECT *, CASE WHEN n = 0 THEN "{HTML}"::INT END AS bad FROM "{HTML}";
    """
    follow(page, "New pipeline")
    write(page, sql.replace("watch = 'true',", ""))
    press(page, "Preview")
    expect(page.locator("tbody td")).to_have_text([HTML, str(2**53 + 1), "NULL"])
    expect_as_text(page.locator("th").first)
    expect_as_text(page.locator("h3"))

    write(page, sql)
    page.get_by_label("Name", exact=True).fill(HTML)
    page.get_by_label("Max restarts").fill("0")
    page.get_by_label("Checkpoint interval").fill("100ms")
    press(page, "Submit")
    expect_as_text(page.get_by_role("alert").filter(has_text="cannot name a pipeline"))
    page.get_by_label("Name", exact=True).fill("job")
    press(page, "Submit")
    expect_as_text(card(page, "Dataflow"))
    expect_as_text(card(page, "Tables"))

    server.await_status(lambda status: status["rejects"] == 1)
    server.await_checkpoint()
    server.workspace.write_rows("markup/2.json", [{HTML: HTML, "n": 0}])
    expect_status(page, "Failed")
    expect_as_text(page.get_by_role("alert"))
    tabs = {
        "Errors": "Latest errors",
        "Logs": "Log,",
        "Rejects": "rejects",
        "Versions": "Version 1",
    }
    for tab, title in tabs.items():
        follow(page, tab)
        expect_as_text(card(page, title))
    page.keyboard.press("p")
    expect_as_text(page.get_by_role("row", name="job"))
    page.goto(f"{server.url}/#/pipelines/{HTML}")
    expect_as_text(page.get_by_role("alert"))


def test_an_update_shows_its_dry_run_and_loses_state_only_with_consent(page, server):
    server.submit(TICKS, parallelism=1)
    server.await_checkpoint()
    page.goto(f"{server.url}/#/pipelines/job/edit")
    write(page, TICKS.replace("% 3", "% 7"))
    press(page, "Review update")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Switch at once").check()
    expect(card(page, SINKS)).to_contain_text("out would be emptied")
    expect(dialog.locator(".cm-deletedChunk")).to_contain_text("% 3")
    press(dialog, "Update")
    expect(dialog.locator("input:invalid")).to_be_focused()
    assert server.client.status("job")["version"] == 1

    dialog.get_by_label("Go on without that state").check()
    confirm(page, "Update")
    follow(page, "Versions")
    expect(card(page, "Version 2").locator(".cm-changedLine")).to_contain_text("% 7")
    server.await_checkpoint()
    press(page, "Roll back")
    confirm(page, "Backfill and roll back")
    expect(card(page, "Versions")).to_contain_text("rollback to 1")
    assert server.client.status("job")["query"] == TICKS


def test_a_backfill_is_offered_shown_and_cancelled_and_a_gap_needs_consent(page, server):
    gate = server.workspace / "gate"
    udf = f"""import os, time, tailrace
@tailrace.udf
def gated(n: int) -> int:
    while not os.path.exists({str(gate)!r}):
        time.sleep(0.02)
    return n
"""
    sql = """
        CREATE TABLE sales (n BIGINT)
        WITH (connector = 'filesystem', path = 'sales', format = 'json', watch = 'true');
        CREATE TABLE out WITH (connector = 'blackhole');
        INSERT INTO out SELECT n % 3 AS k, count(*) AS n FROM sales GROUP BY k;
    """
    for name in "ab":
        server.workspace.write_rows(f"sales/{name}.json", [{"n": n} for n in range(10)])
    server.submit(sql, parallelism=1, udfs={"udfs.py": udf})
    server.await_status(lambda status: status["rows_read"] == 20)
    server.await_checkpoint()
    page.goto(f"{server.url}/#/pipelines/job/edit")
    write(page, sql.replace("n % 3", "gated(n)"))
    press(page, "Review update")
    dialog, progress = page.get_by_role("dialog"), card(page, "Backfill to version 2")
    expect(dialog.get_by_role("region").first).to_contain_text("table out, where any rows")
    expect(dialog.get_by_label("Reads the history of sales")).to_be_checked()
    confirm(page, "Backfill and update")
    expect(progress).to_contain_text(re.compile(r"catching up.*of 20"))
    page.keyboard.press("p")
    expect(page.get_by_role("row", name="job")).to_contain_text("Backfill")
    follow(page, "job")
    press(page, "Cancel backfill")
    confirm(page, "Cancel the backfill")
    expect(progress).to_have_count(0)
    gate.touch()
    assert server.client.status("job").items() >= {"version": 1, "backfill": None}.items()
    follow(page, "Edit")
    expect(page.get_by_role("textbox", name="SQL")).to_contain_text("gated(n)")
    press(page, "Discard")

    (server.workspace / "sales/a.json").unlink()
    press(page, "Rebuild")
    expect(card(page, SINKS)).to_contain_text("out would not reflect all that was read")
    press(dialog, "Rebuild")
    expect(dialog.locator("input:invalid")).to_be_focused()
    dialog.get_by_label("Accept these gaps").check()
    confirm(page, "Rebuild")
    follow(page, "Versions")
    expect(card(page, "Versions")).to_contain_text("rebuild")


def test_a_change_to_a_stale_version_is_refused_and_the_draft_is_kept(page, server):
    server.submit(TICKS, parallelism=1)
    page.goto(f"{server.url}/#/pipelines/job/edit")
    write(page, f"{TICKS}-- mine")
    press(page, "Review update")
    dialog = page.get_by_role("dialog")
    expect(card(page, SINKS)).to_be_visible()
    server.client.update("job", f"{TICKS}-- theirs", max_restarts=7)
    confirm(page, "Update")
    expect(page.get_by_role("alert")).to_contain_text("Version 2 was made while you edited")
    assert server.client.status("job")["version"] == 2

    page.reload()
    expect(card(page, "Newer version").locator(".cm-changedLine")).to_contain_text("-- theirs")
    press(page, "Continue from version 2")
    expect(page.get_by_label("Max restarts")).to_have_value("7")
    press(page, "Review update")
    confirm(page, "Update")
    expected = {"version": 3, "query": f"{TICKS}-- mine", "max_restarts": 7}
    assert server.client.status("job").items() >= expected.items()

    follow(page, "Versions")
    press(page.get_by_role("row", name="Version 1"), "Roll back")
    expect(card(page, SINKS)).to_be_visible()
    server.client.update("job", max_restarts=8)
    press(dialog, "Roll back")
    expect(dialog.get_by_role("alert")).to_contain_text("from version 3 to version 4")
    assert server.client.status("job")["version"] == 4


def test_a_parked_instance_is_shown_as_text_retried_and_cancelled(page, server):
    server.workspace.write_rows("in/1.json", [{"type": f"user.{HTML}", "n": 2**53 + 1}])
    server.submit(workflow_job("account", "max_attempts = 1"), parallelism=1)

    @server.client.stage("onboard", "account")
    def account(task):
        raise ValueError(task.event["type"])

    page.keyboard.press("w")
    with consuming(server.client):
        follow(page, "onboard")
        expect_as_text(page.get_by_role("row", name="parked"))
    press(page, server.client.instances("onboard")[0]["id"])
    expect_as_text(page.locator("dialog pre").filter(has_text=str(2**53 + 1)))
    page.keyboard.press("Escape")
    press(page, "Retry")
    expect(card(page, "Instances").locator("tbody")).to_contain_text("running")
    press(page, "Cancel")
    confirm(page, "Cancel the instance")
    expect(page.get_by_text("None in flight")).to_be_visible()
    assert server.client.workflows()[0]["cancelled"] == 1
    page.keyboard.press("c")
    expect(card(page, "Workers").get_by_role("link")).to_have_text("job")


@pytest.mark.soak
@pytest.mark.parametrize(
    ("link", "place"),
    [("#token={}", "#/"), ("?token={}", "#/"), ("?token={}#/cluster", "#/cluster")],
)
def test_the_token_in_a_link_signs_in_and_leaves_the_address(link, place, stranger, server):
    stranger.goto(f"{server.url}/{link.format(TOKEN)}")
    expect(stranger.get_by_role("button", name="Sign out")).to_be_visible()
    assert stranger.url == f"{server.url}/{place}"
    assert TOKEN not in stranger.evaluate("JSON.stringify([sessionStorage, localStorage])")
    assert TOKEN not in server.server.stdout + server.server.stderr


def test_a_link_works_once_and_the_browser_keeps_no_token(stranger, server):
    page, link = stranger, sign_in_link(server)
    page.goto(link)
    expect(page.get_by_text("No pipelines yet")).to_be_visible()
    assert page.url == f"{server.url}/#/"
    second_tab = page.context.new_page()
    second_tab.goto(server.url)
    press(second_tab, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()

    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("used or expired")
    page.get_by_label("Token", exact=True).fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("not this server's token")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_text("No pipelines yet")).to_be_visible()
    kept = page.evaluate("JSON.stringify([location.href, sessionStorage, localStorage])")
    assert "session" in kept and TOKEN not in kept and page.context.cookies() == []


@pytest.mark.soak
def test_a_page_says_that_the_server_is_gone_and_recovers(stranger, cluster):
    cluster.serve("--scheduler", "embedded")
    cluster.submit(TICKS)
    sign_in(stranger, cluster)
    follow(stranger, "job")
    expect_status(stranger, "Running")
    cluster.kill_server()
    expect(stranger.get_by_role("alert").first).to_contain_text("not answering")
    cluster.serve()
    expect(stranger.get_by_role("alert")).to_have_count(0)
    expect_status(stranger, "Running")


@pytest.mark.soak
def test_a_scheduled_pipeline_is_run_pinned_rewound_and_deleted(page, server):
    server.submit(TICKS.replace("event_rate", "message_count"), schedule="manual")
    page.goto(f"{server.url}/#/pipelines/job/runs")
    press(page, "Run now")
    expect(page.get_by_role("row", name="Succeeded")).to_contain_text("500")
    follow(page, "Checkpoints")
    press(page, "Take a savepoint")
    press(page, "Stop")
    confirm(page, "Stop")
    press(page.get_by_role("row", name="savepoint"), "Rewind")
    confirm(page, "Rewind")
    follow(page, "Runs")
    expect(page.get_by_role("row", name="rewind")).to_contain_text("Succeeded")

    press(page, "Delete")
    page.get_by_label("Type its name").fill("jo")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not its name")
    page.get_by_label("Type its name").fill("job")
    confirm(page, "Delete")
    expect(page.get_by_text("No pipelines yet")).to_be_visible()


@pytest.mark.soak
def test_a_replica_set_leads_to_its_replicas(page, server):
    source = f"(counter BIGINT) WITH (connector = 'http', port = '{free_port()}', token = 't')"
    server.submit(re.sub(r"WITH \(connector = 'impulse.*\)", source, TICKS), replicas=1)
    follow(page, "job")
    expect(card(page, "Dataflow")).to_contain_text("read ticks")
    follow(page, "job@0")
    expect(card(page, "Over time")).to_contain_text("Rows a second")
    expect(page.locator(".heading").get_by_role("button")).to_have_text(["Restart"])


@pytest.mark.soak
def test_an_edit_keeps_its_draft_the_udfs_and_a_rescale_made_meanwhile(page, server):
    udf = "import tailrace\n@tailrace.udf\ndef twice(n: int) -> int: return 2 * n\n"
    variables = {"step": "1 +\n2"}
    includes = {"macros.sql": "CREATE MACRO key_of(n) AS twice(n % length('${step}'))"}
    sql = "INCLUDE 'macros.sql';" + TICKS.replace("counter % 3", "key_of(counter)")
    server.submit(sql, parallelism=1, udfs={"udfs.py": udf}, variables=variables, includes=includes)
    page.goto(f"{server.url}/#/pipelines/job/edit")
    press(page, "Preview")
    expect(card(page, "Preview").get_by_role("cell", name="4", exact=True).first).to_be_visible()
    press(page, "Stop the preview")
    write(page, f"{sql}-- edited")
    page.get_by_label("Max restarts").fill("7")
    server.client.rescale("job", 2)
    page.reload()
    press(page, "Review update")
    confirm(page, "Update")
    for verb in ("Restart", "Stop"):
        press(page, verb)
        confirm(page, verb)
    press(page, "Start")
    expect_status(page, "Running")
    expected = {"query": f"{sql}-- edited", "max_restarts": 7, "parallelism": 2}
    expected |= {"udfs": ["udfs.py"], "variables": variables, "includes": includes}
    assert server.client.status("job").items() >= expected.items()
