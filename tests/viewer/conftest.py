"""A real Chromium, and a real server on a store of one's own."""

import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from pytest_cefeval.datasets.api import opened_store
from pytest_cefeval.viewer.server import Viewer
from tests.support.tools import program

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 60_000


# By module, since Playwright keeps an event loop running on the thread while it is open.
@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens an address, and fails the test if the page breaks or asks for any other place."""
    complaints, strays = [], []

    def opened(url, **options):
        place = url.partition("#")[0]
        page = browser.new_page(**options)
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", complaints.append)
        # The browser logs each refusal by the server, and some tests are about those.
        page.on("console", lambda it: "Failed to load" in it.text or complaints.append(it.text))
        page.on("request", lambda it: it.url.startswith(place) or strays.append(it.url))
        page.goto(url)
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert (complaints, strays) == ([], [])


@pytest.fixture
def show(visit, tmp_path):
    """Opens the bytes of a page as a file."""

    def opened(html, address="", **options):
        path = tmp_path / "report.html"
        path.write_bytes(html)
        return visit(path.as_uri() + address, **options)

    return opened


@pytest.fixture
def serve():
    """Serves a store, and returns the server's address."""
    servers = []

    def started(store):
        servers.append(server := Viewer(opened_store(store), 0))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server.url

    yield started
    for server in servers:
        server.shutdown()
        server.server_close()
