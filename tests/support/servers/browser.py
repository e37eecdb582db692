"""The system's Chromium, driven by Playwright."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

# It must contact nothing but the server under test.
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 60_000


@contextlib.contextmanager
def open_browser():
    if (program := shutil.which("chromium")) is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Chromium is not installed: apt-get install chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


def sign_in_link(cluster):
    return f"{cluster.url}/#code={cluster.http.post('/console/codes').json()['code']}"


def sign_in(page, cluster):
    page.set_default_timeout(PATIENCE_MS)
    page.goto(sign_in_link(cluster))
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
