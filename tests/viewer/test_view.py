"""`cefeval view`: the command, its server, and its pages in a real Chromium."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from pytest_cefeval import FolderStore, run_experiment, set_baseline
from pytest_cefeval.datasets.api import opened_store
from pytest_cefeval.results.keys import experiment_prefix
from pytest_cefeval.results.repository import encode_meta
from tests.support.results import HOSTILE
from tests.support.sandbox import wait_until
from tests.viewer.support import (
    card,
    names,
    run_tickets,
    save,
    save_files,
    save_trace,
    suite,
    tickets,
    write_tickets,
)


@pytest.fixture
def store(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.root)
    write_tickets(sandbox.root)
    return opened_store(None).store


def get(url, **options):
    return httpx.get(url, trust_env=False, timeout=60, **options)


def address(meta):
    return f"#/?of=workflows/{meta.workflow_id}/{meta.id}"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_command_serves_until_ctrl_c_and_writes_nothing(sandbox, store):
    meta = run_tickets("only")
    before = contents(sandbox.root)
    process = sandbox.start("pytest_cefeval", "view")
    url = process.stdout.readline().split()[0]
    assert url.startswith("http://127.0.0.1:")
    query = {"of": f"workflows/{meta.workflow_id}/only"}
    assert get(url + "api/page", params=query).json()["verdict"]["title"] == "100.0% accuracy"
    port = url.rstrip("/").rpartition(":")[2]
    assert f"cannot listen on port {port}" in sandbox.cefeval("view", "--port", port).expect(4).err
    process.send_signal(signal.SIGINT)
    assert sandbox.finish(process).expect().err == ""
    assert contents(sandbox.root) == before


def test_the_server_refuses_other_hosts_other_methods_and_other_files(serve, store, sandbox):
    meta = run_tickets("only")
    url = serve(store)
    hosts = {"localhost:9": 200, "127.0.0.1": 200, "evil.test": 403, "localhost.evil.test:80": 403}
    for path in ("", "api/store"):
        assert {h: get(url + path, headers={"Host": h}).status_code for h in hosts} == hosts
    assert httpx.post(url + "api/store", trust_env=False).status_code == 501
    assert get(url + "tickets.jsonl").status_code == 404
    of = f"workflows/{meta.workflow_id}/only"
    wrong = [{}, {"of": "workflows/../only"}, {"of": of, "case": "../meta", "repeat": "1"}]
    wrong.append({"of": of, "case": "case-1", "repeat": "one"})
    assert [get(url + "api/run", params=query).status_code for query in wrong] == [400] * 4


def test_experiments_are_listed_plotted_and_compared(visit, serve, store):
    metas = [run_tickets(name, wrong=range(n)) for name, n in (("a", 9), ("b", 6), ("c", 0))]
    metas[1].note, metas[1].params = HOSTILE, {"model": "small"}
    store.put(experiment_prefix(metas[1]) + "meta.json", encode_meta(metas[1]))
    store.put(f"workflows/{metas[0].workflow_id}/experiments/broken/meta.json", b"{")
    page = visit(serve(store))
    rows = page.locator(".experiment")
    expect(rows.locator("a")).to_have_text(["c", "b", "a"])
    expect(rows.nth(1)).to_contain_text("=cmd|' /C calc'!A0 </script><img")
    expect(page.locator(".alert")).to_contain_text("broken/meta.json cannot be read")
    expect(page.locator(".plot").nth(1).locator(".mark")).to_have_count(3)
    page.fill("#search", "small")
    expect(rows.locator("a")).to_have_text(["b"])
    page.fill("#search", "")
    page.get_by_label("Pick c").check()
    page.get_by_label("Pick a").check()
    page.click("#compare")
    expect(page.locator(".verdict h2")).to_have_text("Better than the baseline")
    page.reload()
    page.click("text=9 cases fixed")
    expect(names(page)).to_have_count(9)
    page.click("text=Experiments")
    page.locator(".plot [title='b: 50.0%']").click()
    expect(page.locator(".verdict h2")).to_have_text("50.0% accuracy")


def test_any_run_is_loaded_whole_and_its_case_is_followed_through_history(visit, serve, store):
    old = run_tickets("old", wrong={3})
    set_baseline(store, old.workflow_id, "tickets", "old")
    new = run_tickets("new", padding="words " * 9000)
    save_trace(store, new, "case-3", "Passed, and traced.")
    page = visit(serve(store) + address(new))
    page.click("[id='tab:Cases']")
    page.fill("#search", "reply3.")
    expect(names(page)).to_have_text(["case-3"])
    names(page).click()
    expect(page.locator(".run h2")).to_have_text(["new", "old (baseline)"])
    expect(page.locator(".run").first).to_contain_text("words reply3.")
    expect(page.locator(".run").first).to_contain_text("Passed, and traced.")
    page.click("text=History of this case")
    expect(page.locator("h1")).to_have_text("tickets, in 2 experiments")
    page.reload()
    expect(page.locator(".chooser .chip")).to_have_text(["passed", "missed"])
    expect(page.locator(".case .pane").first).to_contain_text("About my account")


def test_a_running_experiment_fills_in(visit, serve, store):
    go_on = threading.Event()

    def target(input):
        assert input["number"] < 5 or go_on.wait(120)
        return {"label": "account"}

    with ThreadPoolExecutor() as pool:
        options = {"target": target, "experiment_id": "live", "concurrency": 12}
        running = pool.submit(run_experiment, "tickets.jsonl", **options)
        try:
            wait_until(lambda: any("/runs/" in key for key in store.list("")))
            page = visit(serve(store))
            expect(page.locator(".experiment")).to_contain_text("5 of 12 runs")
            page.click(".experiment a")
            page.click("[id='tab:Cases']")
            expect(page.locator("#found")).to_have_text("5 runs of 5 cases")
        finally:
            go_on.set()
        running.result()
    expect(page.locator("#found")).to_have_text("12 runs of 12 cases")


def test_the_first_screen_comes_before_any_run_is_read(visit, serve, tmp_path):
    go_on = threading.Event()

    class Slow(FolderStore):
        def get(self, key):
            assert "/runs/" not in key or go_on.wait(120)
            return super().get(key)

    store = Slow(tmp_path / "store")
    page = visit(serve(store) + address(save(store, tickets(4, {0})).meta))
    try:
        expect(page.locator(".verdict h2")).to_have_text("75.0% accuracy")
        expect(card(page, "Fields")).to_be_visible()
    finally:
        go_on.set()
    expect(names(page)).to_have_count(4)


def test_suites_on_s3_are_ranked_and_show_their_diffs(visit, serve, sandbox, bucket):
    opened = bucket.open(sandbox.root)
    remote = opened.store
    for name, cheap in (("old", 0.1), ("new", 0.7)):
        results = save(remote, suite(name, cheap))
    best = next(run for run in results.runs if run.case_id == "f__a-dear__low")
    save_files(remote, results.meta, best, {"git-diff.patch": "+fixed\n"})
    page = visit(serve(opened))
    page.click(".experiment >> text=new")
    page.click("[title='f: a/dear (low)'] a")
    names(page).click()
    expect(page.locator(".diff .added")).to_have_text("+fixed")
    page.click("text=Experiments")
    for name in ("old", "new"):
        page.get_by_label(f"Pick {name}").check()
    page.click("#rank")
    expect(card(page, "Leaderboard").locator("tbody tr")).to_have_count(8)


def test_an_empty_store_and_a_wrong_address_are_explained(visit, serve, store):
    url = serve(store)
    expect(visit(url).locator(".alert")).to_contain_text("no experiment here yet")
    expect(visit(url + "#/?of=workflows/w/gone").locator(".alert")).to_contain_text(
        "has no experiment workflows/w/gone"
    )
