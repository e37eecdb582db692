"""Takes docs/console.png. Given a folder, it puts every page there too, in three looks.

PYTHONPATH=tests .venv/bin/python console/screenshot.py [FOLDER]
"""

import contextlib
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import Page

from support.processes.cluster import Cluster
from support.servers.browser import open_browser, sign_in
from support.workflows import consuming, publish, workflow_job
from support.workspace import free_port, open_workspace, wait_until
from tailrace import StageTask

PICTURE = Path(__file__).parents[1] / "docs/console.png"
LOOKS = {"light": ("light", 1360), "dark": ("dark", 1360), "narrow": ("light", 400)}
TABS = ("errors", "logs", "rejects", "checkpoints", "runs", "versions", "edit")

AUCTIONS = """\
CREATE TABLE bids (WATERMARK FOR date_time AS date_time - INTERVAL '2' SECOND)
WITH (connector = 'nexmark', kind = 'bid', event_rate = '8000', splits = '2',
      start_time = '${start}');

CREATE TABLE auctions
WITH (connector = 'nexmark', kind = 'auction', event_rate = '8000', splits = '2',
      start_time = '${start}');

CREATE TABLE takings WITH (connector = 'filesystem', path = 'takings', format = 'debezium_json');

INSERT INTO takings
SELECT category, sum(bids) AS bids, max(price) AS top_price
FROM (
  SELECT auction, tumble(INTERVAL '2 seconds') AS window, count(*) AS bids, max(price) AS price
  FROM bids GROUP BY auction, window
) JOIN auctions ON auction = id
GROUP BY category;
"""
ORDERS = """\
CREATE TABLE orders (id BIGINT, amount DECIMAL(10, 2))
WITH (connector = 'filesystem', path = 'orders', format = 'json', bad_data = '${bad_data}');
CREATE TABLE ledger WITH (connector = 'blackhole');
INSERT INTO ledger SELECT id, amount FROM orders;
"""
COLLECT = """\
CREATE TABLE clicks (url TEXT) WITH (connector = 'http', port = '${port}', token = 'demo');
CREATE TABLE archive WITH (connector = 'blackhole');
INSERT INTO archive SELECT url FROM clicks;
"""


def take_picture(cluster: Cluster, page: Page, points: int) -> None:
    trend = "/pipelines/auction_takings/trend"
    wait_until(lambda: len(cluster.http.get(trend).json()["time"]) > points, timeout=300, pause=1)
    page.set_viewport_size({"width": 1520, "height": 884})
    page.emulate_media(color_scheme="light")
    page.goto(f"{cluster.url}/#/pipelines/auction_takings")
    page.locator("canvas").first.wait_for()
    page.get_by_text("watermark 2").first.wait_for()
    page.screenshot(path=PICTURE)


def add_other_pipelines(cluster: Cluster) -> None:
    orders = [{"id": n, "amount": "n/a" if n % 40 == 7 else n / 4} for n in range(200)]
    cluster.workspace.write_rows("orders/monday.json", orders)
    cluster.submit(ORDERS, "orders", variables={"bad_data": "reject"}, schedule="manual")
    cluster.client.trigger("orders", wait=True)
    cluster.client.update(
        "orders",
        query=ORDERS.replace("id, amount F", "id, -amount AS due F"),
        allow_state_loss=True,
        checkpoint_interval="30s",
    )
    cluster.submit(ORDERS, "refunds", variables={"bad_data": "fail"}, max_restarts=0, wait=False)
    options = {"checkpoint_interval": "2s", "parallelism": 1}
    cluster.submit(COLLECT, "clicks", variables={"port": str(free_port())}, replicas=2, **options)
    publish(cluster.workspace, range(4))
    cluster.submit(workflow_job(options="max_attempts = 1"), "signups", **options)

    @cluster.client.stage("onboard", "account")
    def account(task: StageTask) -> None:
        if task.event["n"] == 0:
            raise ValueError("The address is not deliverable.")

    with consuming(cluster.client):
        wait_until(lambda: cluster.client.instances("onboard", "parked"), pause=0.5)


def tour(cluster: Cluster, page: Page, folder: Path) -> None:
    def shoot(name: str) -> None:
        page.wait_for_timeout(500)
        page.wait_for_selector(".loading, .sql:empty", state="detached")
        for look, (scheme, width) in LOOKS.items():
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 620})
            page.wait_for_timeout(100)
            page.screenshot(path=folder / f"{name}.{look}.png", full_page=True)

    def press(name: str) -> None:
        page.get_by_role("button", name=name).first.click()

    places = ["pipelines", "pipelines/auction_takings", "pipelines/clicks", "pipelines/absent"]
    places += ["pipelines/refunds/errors", *(f"pipelines/orders/{tab}" for tab in TABS)]
    clicks = {
        "pipelines/auction_takings": ["Stop", "read bids"],
        "pipelines/orders/versions": ["Roll back"],
        "workflows/onboard": ["-1"],
    }
    for place in [*places, "workflows", "workflows/onboard", "cluster", "new"]:
        page.goto(f"{cluster.url}/#/{place}")
        shoot(place.replace("/", "-"))
        for button in clicks.get(place, []):
            press(button)
            shoot(f"dialog-{button}")
            page.keyboard.press("Escape")
    press("Preview")
    page.get_by_text("Stopped at").wait_for()
    shoot("preview")
    page.get_by_role("textbox", name="SQL").fill("SELECT fare\nFROM trips")
    press("Check")
    page.get_by_role("alert").wait_for()
    shoot("mistake")
    press("Sign out")
    shoot("sign-in")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_workspace(Path(scratch)) as workspace,
        contextlib.closing(Cluster(workspace)) as cluster,
        open_browser() as browser,
    ):
        cluster.serve("--scheduler", "embedded")
        start = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")
        options = {"parallelism": 2, "checkpoint_interval": "10s", "variables": {"start": start}}
        cluster.submit(AUCTIONS, "auction_takings", **options)
        page = browser.new_page()
        sign_in(page, cluster)
        take_picture(cluster, page, points=5 if sys.argv[1:] else 45)
        for folder in sys.argv[1:]:
            add_other_pipelines(cluster)
            tour(cluster, page, Path(folder))


main()
