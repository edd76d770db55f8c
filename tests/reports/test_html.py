"""The pages, in a real Chromium."""

import pytest
from playwright.sync_api import sync_playwright

from pytest_cefeval.analysis.comparison import compare_series
from pytest_cefeval.cases import Case
from pytest_cefeval.reports.html.pages import comparison_page
from tests.support.results import (
    cell,
    experiment,
    hostile_dataset,
    hostile_suite,
    reports,
    run,
    scored,
    verdicts,
)
from tests.support.tools import program

LABELS = ["account", "billing", "shipping"]
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, and fails the test if it logs an error or asks for anything but itself."""
    path, complaints, requests = tmp_path / "report.html", [], set()

    def opened(html, **options):
        path.write_bytes(html)
        page = browser.new_page(**options)
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: requests.add(request.url))
        page.goto(path.as_uri())
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert (complaints, requests) == ([], {path.as_uri()})


def tickets(count, wrong, experiment_id="exp", labels=LABELS):
    cases = [
        Case(f"t{at:05}", {"text": f'ticket <{at}> "née"'}, {"label": labels[at % len(labels)]})
        for at in range(count)
    ]

    def answer(case):
        at = int(case.id[1:])
        return {"label": labels[(at + (at in wrong)) % len(labels)], "order": 2**64 + 1}

    return scored(cases, answer, experiment_id)


def suite(experiment_id="exp"):
    runs = [
        cell("f", "a/dear", 0.9, cost=2.0, contended=True),
        cell("f", "a/cheap", 0.6, cost=0.01),
        cell("f", "b/local", 0.3),
        cell("g", "b/local", 0, status="failed", fault="grade raised"),
        cell("g", "a/cheap", 0, cost=0.01, status="timeout"),
    ]
    return experiment(runs, experiment_id)


def html(results, baseline=None):
    return reports(results, baseline)["report.html"]


def overlaid(*series):
    return comparison_page(series, compare_series(series))


def names(page):
    return page.locator(".run .name b").all_inner_texts()


def card(page, title):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=title, exact=True))


def table(page, title):
    return [row.split() for row in card(page, title).locator("tbody tr").all_inner_texts()]


def test_ten_thousand_runs_are_paged_searched_and_filtered(show):
    baseline = tickets(10_000, range(100), "old")
    page = show(html(tickets(10_000, {1, 9_999}), baseline))
    assert page.locator("h2").first.inner_text() == "Better than the baseline"
    assert page.locator("*").count() < 2000
    assert names(page)[:3] == ["t09999", "t00001", "t00000"]
    panes = [" ".join(text.split()) for text in page.locator(".run[open] .pane").all_inner_texts()]
    assert panes == [
        'INPUT text ticket <9999> "née"',
        "EXPECTED label account",
        "ACTUAL label billing order 18446744073709551617",
        "BASELINE: PASSED label account order 18446744073709551617",
    ]

    page.click("#next")
    assert page.inner_text("#position") == "51 to 100 of 10,000"
    page.fill("#search", '<4321> "NÉE"')
    assert names(page) == ["t04321"]
    page.click("#filters [value=fixed]")
    assert page.inner_text("#position") == "No run matches"
    page.fill("#search", "")
    assert page.inner_text("#position") == "1 to 50 of 99"
    page.click("#filters [value=all]")
    page.select_option("#field", "label")
    page.select_option("#order", "name")
    assert names(page) == ["t00001", "t09999"]
    page.click(".run:last-child summary")
    page.locator(".run:last-child .pane", has_text="<9999>").wait_for()


def test_the_top_of_the_page_needs_no_script(show):
    page = show(html(tickets(9, {0})), java_script_enabled=False)
    assert page.locator("h2").first.inner_text() == "88.9% accuracy"
    assert table(page, "Fields") == [["label", "88.9%", "8", "1", "0"]]
    assert table(page, "Confusion: label") == [
        ["account", "2", "1"],
        ["billing", "3"],
        ["shipping", "3"],
    ]


def test_many_labels_give_the_commonest_mix_ups(show):
    page = show(html(tickets(231, {5, 82, 7}, labels=[f"l{n}" for n in range(77)])))
    assert table(page, "Confusion: label") == [["l5", "l6", "2"], ["l7", "l8", "1"]]


@pytest.mark.parametrize("width", [360, 1200])
def test_long_labels_leave_the_counts_in_sight(show, width):
    labels = [f"balance_not_updated_after_cheque_or_cash_deposit_{n}" for n in range(20)]
    page = show(html(tickets(60, {5}, labels=labels)), viewport={"width": width, "height": 700})
    scroller = card(page, "Confusion: label").locator(".scroll")
    assert scroller.evaluate("box => box.scrollWidth - box.clientWidth") == 0


def test_bands_and_free_text_are_not_categories():
    cases = [Case(f"c{n}", n, {"n": f">= {n % 2}", "text": f"reply {n}"}) for n in range(20)]
    assert b"Confusion" not in html(scored(cases, lambda case: {"n": 0, "text": "no"}))


def test_a_suites_page(show):
    page = show(html(suite()))
    rows = table(page, "Leaderboard")
    assert [(row[0], row[-1]) for row in rows] == [
        ("a/dear", "$2.00"),
        ("a/cheap", "$0.01"),
        ("b/local", "unpriced"),
    ]
    assert "s*" in rows[0]
    dear, cheap, unpriced = (
        page.locator(".plot .mark", has_text=rank).bounding_box()["x"] for rank in "123"
    )
    assert cheap < dear < unpriced
    assert table(page, "Fixture by model") == [
        ["f", "0.90", "0.60", "0.30"],
        ["g", "-", "0.00", "-"],
    ]
    assert [table(page, title)[0][0] for title in ("Agent failures", "Faults")] == [
        "g__a-cheap__low",
        "g__b-local__low",
    ]
    page.click("#filters [value=contended]")
    assert "abc fix: it" in page.locator(".pane", has_text="Commits").inner_text()


def test_a_comparison_overlays_its_experiments(show):
    page = show(overlaid(*(verdicts(run * 8, name) for name, run in ("af", "bp", "cf"))))
    first, second, third = (
        page.locator(".plot .mark", has_text=mark).bounding_box()["y"] for mark in "123"
    )
    assert second < first == third
    assert table(page, "By field") == [["label", "0.0%", "100.0%", "0.0%"]]
    assert [row[-1] for row in table(page, "Trend")] == ["-", "better", "worse"]


@pytest.mark.parametrize("make", [hostile_dataset, hostile_suite])
@pytest.mark.parametrize("draw", [html, overlaid])
def test_hostile_text_stays_text(show, make, draw):
    page = show(draw(make(), make("old")))
    for summary in page.locator(".run:not([open]) summary").element_handles():
        summary.click()
    page.locator(".run:last-child .detail").wait_for()
    assert len(names(page)) == len(make().runs)
    assert (page.locator("img, a").count(), page.locator("script").count()) == (0, 2)
    text = page.inner_text("main")
    assert "<img src=x" in text
    assert not set(text) & set("\x1b\x9b\u202e")


@pytest.mark.parametrize(
    "draw",
    [
        lambda: html(tickets(30, {1}), tickets(30, {2}, "old")),
        lambda: html(suite()),
        lambda: overlaid(suite("old"), suite()),
        lambda: html(hostile_dataset()),
    ],
)
def test_every_page_fits_a_phone_and_follows_dark_mode(show, draw):
    page = show(draw(), viewport={"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    colours = "[...getComputedStyle(document.body).color.matchAll(/\\d+/g)].map(Number)"
    assert max(page.evaluate(colours)) < 60
    page.emulate_media(color_scheme="dark")
    assert min(page.evaluate(colours)) > 200


def test_large_inputs_do_not_make_a_large_page():
    cases = [Case(f"c{n}", {"text": "x" * 10**6}, {"k": ["y" * 999] * 999}) for n in range(20)]
    results = experiment([run(case.id, True) for case in cases], cases=cases)
    assert len(html(results)) < 150_000
