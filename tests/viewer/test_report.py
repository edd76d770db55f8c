"""The single-file report, in a real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from pytest_cefeval import FolderStore
from pytest_cefeval.analysis.comparison import compare_results, compare_series
from pytest_cefeval.analysis.ranking import rank
from pytest_cefeval.cases import Case
from pytest_cefeval.commands.compare import Finder
from pytest_cefeval.datasets.api import opened_store
from pytest_cefeval.errors import StoreError
from pytest_cefeval.reports.html import details
from pytest_cefeval.reports.html.pages import comparison_page, experiment_page, leaderboard_page
from tests.support.results import (
    HOSTILE,
    experiment,
    hostile_dataset,
    hostile_suite,
    run,
    scored,
    verdicts,
)
from tests.viewer.support import (
    card,
    found,
    go,
    names,
    run_tickets,
    save,
    save_files,
    save_trace,
    suite,
    table,
    tickets,
    write_tickets,
)

PHONE = {"viewport": {"width": 360, "height": 700}}
DIFF = "--- a/x.py\n+++ b/x.py\n@@ -1 +1 @@\n-return 1\n+return 2\n"


def html(results, baseline=None, store=None):
    return experiment_page(
        results, baseline, baseline and compare_results(baseline, results), store
    )


def trend(*series, store=None):
    return comparison_page(series, compare_series(series), store)


def ranked(*series, store=None):
    return leaderboard_page(series, rank(series), store)


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "store")


@pytest.fixture
def priced(tmp_path, monkeypatch):
    """A real baseline and candidate, with repeats, tags, limits, errors and a numeric score."""
    monkeypatch.chdir(tmp_path)
    write_tickets(tmp_path)
    run_tickets("old", wrong={1, 2}, repeats=3)
    run_tickets("new", wrong={2, 10}, flaky={4}, raising={5}, repeats=3)
    finder = Finder(opened_store(None))
    return finder.results("new"), finder.results("old")


def counting_links(page):
    """The address of each link that is a count, and the count, which is of runs or of cases."""
    links = page.eval_on_selector_all(
        "main a[href^='#/runs']",
        "links => links.map(a => [a.getAttribute('href'), a.title || a.innerText])",
    )
    counts = ((href, re.match(r"(\d+)(?:$| (run|case))", text)) for href, text in links)
    return {(href, int(count[1]), count[2]) for href, count in counts if count}


def test_every_count_leads_to_exactly_what_it_counts(show, priced):
    page = show(html(*priced))
    links = counting_links(page)
    filters = {key for href, *_ in links for key in re.findall(r"[?&](\w+)=", href)}
    assert filters >= {"outcome", "change", "flag", "failed", "tag", "confusion", "latency", "cost"}
    for href, count, unit in links:
        go(page, href)
        runs, cases = found(page)
        assert count in {"run": [runs], "case": [cases], None: [runs, cases]}[unit], href


def test_every_count_of_a_suite_leads_to_its_cells(show):
    page = show(html(suite(), suite("old", cheap=0.1)))
    links = counting_links(page)
    assert any("contestant=" in href for href, *_ in links)
    for href, count, _ in links:
        go(page, href)
        assert found(page)[0] == count, href


def test_a_mix_up_leads_to_its_cases_and_every_step_has_an_address(show, priced):
    page = show(html(*priced))
    page.click("[title='billing: shipping'] a")
    expect(page.locator("#found")).to_have_text("4 runs of 2 cases")
    expect(page.locator(".row > .badge")).to_have_text(["2 of 3 passed", "0 of 3 passed"])
    page.click("text=case-4")
    shown = page.locator(".run h2")
    expect(shown).to_have_text(["new, repeat 2", "old (baseline), repeat 2"])
    page.click("[id='run:new.1']")
    expect(shown).to_have_text(["new, repeat 1", "old (baseline), repeat 1"])
    page.reload()
    expect(shown).to_have_text(["new, repeat 1", "old (baseline), repeat 1"])
    page.go_back()
    page.go_back()
    expect(names(page)).to_have_text(["case-4", "case-10"])
    page.go_back()
    expect(page.locator(".verdict")).to_be_visible()
    page.go_forward()
    expect(names(page)).to_have_text(["case-4", "case-10"])


def test_the_controls_show_what_is_applied_and_count_within_the_search(show, priced):
    page = show(html(*priced), "#/runs")
    page.locator("#search").press_sequentially("billing odd")
    expect(names(page)).to_have_text(["case-1", "case-7"])
    expect(page.locator(".chips .chip")).to_have_text(["fixed 1 case", "passed 6 runs"])
    page.select_option("#order", "slowest")
    expect(names(page)).to_have_text(["case-7", "case-1"])
    page.go_back()
    expect(page.locator("#order")).to_have_value("")
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    assert found(page) == (36, 12)
    page.go_forward()
    expect(page.locator("#search")).to_have_value("billing odd")
    assert found(page) == (6, 2)


def test_ten_thousand_runs_are_paged_searched_and_filtered(show):
    page = show(html(tickets(10_000, {1, 9_999}), tickets(10_000, range(100), "old")))
    expect(page.locator("h2").first).to_have_text("Better than the baseline")
    page.click("text=All 10,000 cases")
    expect(names(page)).to_have_count(50)
    assert page.locator("*").count() < 2000
    assert names(page).all_inner_texts()[:12] == [
        "t9999",
        "t1",
        "t0",
        *map("t{}".format, range(2, 11)),
    ]
    page.focus("#next")
    for position in ("51 to 100", "101 to 150"):
        page.keyboard.press("Enter")
        expect(page.locator("#position")).to_have_text(f"{position} of 10,000 cases")
    page.fill("#search", '<4321> "NÉE"')
    expect(names(page)).to_have_text(["t4321"])
    page.fill("#search", "null")
    expect(page.locator("#found")).to_have_text("No run matches")
    go(page, "#/case?open=t9999")
    assert [" ".join(text.split()) for text in page.locator(".pane").all_inner_texts()] == [
        'INPUT text ticket <9999> "née"',
        "EXPECTED label account",
        "OUTPUT label billing order 18446744073709551617",
        'SCORES fail label expected "account", got "billing" not equal',
        "OUTPUT label account order 18446744073709551617",
        "SCORES pass label",
    ]


def test_a_word_late_in_a_long_input_is_found_and_the_page_stays_small(show):
    cases = [Case(f"c{n}", {"text": "so long " * 10**5 + f"needle{n}."}) for n in range(20)]
    made = html(experiment([run(case.id, True) for case in cases], cases=cases))
    assert len(made) < 250_000
    expect(names(show(made, "#/runs?q=needle7."))).to_have_text(["c7"])


def test_a_miss_shows_its_conversation_beside_the_baselines(show, store):
    results, baseline = save(store, tickets(6, {1})), save(store, tickets(6, (), "old"))
    for case_id in ("t1", "t2"):
        save_trace(store, results.meta, case_id, f"Now {case_id} is shipping.")
        save_trace(store, baseline.meta, case_id, f"Then {case_id} was billing.")
    made = html(results, baseline, store)
    page = show(made)
    page.click(".moved >> text=t1")
    now, before = page.locator(".run").nth(0), page.locator(".run").nth(1)
    expect(now.locator(".step > header")).to_have_text(
        [
            "1. small-11.5 s · 120 tokens in, 15 out · $0.0004",
            "2. small-1retried 2 times",
            "1. judge-1",
        ]
    )
    expect(now.locator(".label")).to_have_text(["calls find_order", "find_order returned"])
    expect(now).to_contain_text("Now t1 is shipping.")
    expect(before).to_contain_text("Then t1 was billing.")
    go(page, "#/case?open=t2")
    expect(now).to_contain_text("`cefeval view` shows them")
    assert b"Now t2" not in made
    assert b"kept-for-reuse-only" not in made


def test_traces_are_held_within_the_stated_size_regressions_first(store, monkeypatch):
    results = save(store, tickets(300, range(300)))
    baseline = save(store, tickets(300, range(299), "old"))
    for at in range(300):
        save_trace(store, results.meta, f"t{at}", f"said-{at}." + "x" * 40_000)
    made = html(results, baseline, store)
    assert len(set(re.findall(rb"said-\d+", made))) == details.MOST_RUNS
    monkeypatch.setattr(details, "MOST_BYTES", 100_000)
    made = html(results, baseline, store)
    assert set(re.findall(rb"said-\d+", made)) == {b"said-299", b"said-0"}
    assert len(made) <= len(html(results, baseline)) + 101_000


def test_a_store_that_fails_leaves_the_report_whole_but_for_its_traces():
    class Down:
        asked = 0
        overlap = 1

        def get(self, key):
            self.asked += 1
            raise StoreError("no answer")

    store, results = Down(), tickets(30, range(30))
    assert html(results, store=store) == html(results)
    assert store.asked == 1


def test_a_suite_leads_from_its_heat_map_to_a_diff(show, store):
    results = save(store, suite())
    missed = next(each for each in results.runs if each.case_id == "g__a-tiny__low")
    files = {"git-diff.patch": DIFF, "grader.txt": "x" * 10**6 + "1 failed", "work.json": "{}"}
    save_files(store, results.meta, missed, files)
    save_trace(store, results.meta, missed.case_id, "I fixed it.")
    page = show(html(results, store=store))
    dear, cheap, tiny, unpriced = (
        page.locator(".plot .mark", has_text=rank).bounding_box()["x"] for rank in "1234"
    )
    assert tiny + 40 < cheap < dear < unpriced
    page.click("[title='g: a/tiny (low)'] a")
    expect(names(page)).to_have_text([missed.case_id])
    names(page).click()
    expect(page.locator(".file summary")).to_have_text(["Diff", "Grader output"])
    expect(page.locator(".diff .added")).to_have_text(["+return 2"])
    expect(page.locator(".file").last).to_contain_text(re.compile(r"left out …\s+x+1 failed$"))
    expect(page.locator(".conversation").first).to_contain_text("I fixed it.")


def test_variants_are_ranked_and_the_leaders_run_stands_beside_the_others(show):
    small = tickets(12, range(8), "a", params={"model": "small"})
    page = show(ranked(small, tickets(12, {0}, "b", params={"model": "large"})))
    expect(page.locator(".verdict h2")).to_have_text("model=large leads")
    card(page, "Leaderboard").get_by_text("model=small").click()
    expect(page.locator("#found")).to_have_text("12 runs of 12 cases")
    page.go_back()
    page.click("[title='t3: model=small'] a")
    expect(page.locator(".run > header")).to_contain_text(
        ["missedmodel=small", "passedmodel=large"]
    )


def test_a_trend_leads_to_each_experiments_runs(show):
    page = show(trend(*(verdicts(run * 8, name) for name, run in ("af", "bp", "cf"))))
    first, second, third = (
        page.locator(".plot .mark", has_text=mark).bounding_box()["y"] for mark in "123"
    )
    assert second < first == third
    assert table(page, "By field") == [["label", "0.0%", "100.0%", "0.0%"]]
    page.click(".plot .mark >> text=2")
    expect(page.locator(".row > .badge")).to_have_text(["passed"] * 8)


def test_a_removed_case_leads_to_the_baselines_run(show):
    page = show(html(tickets(3, ()), tickets(4, (), "old")))
    page.click("text=1 case removed")
    expect(names(page)).to_have_text(["t3"])


def test_each_experiment_has_its_own_tab_title(show):
    assert len({show(html(tickets(3, (), name))).title() for name in ("a", "b")}) == 2


def test_the_verdict_needs_no_script(show):
    page = show(html(tickets(9, {0})), java_script_enabled=False)
    assert "88.9% accuracy" in page.inner_text("main")


@pytest.mark.parametrize("width", [360, 1200])
def test_many_labels_give_the_commonest_mix_ups_with_their_counts_in_sight(show, width):
    labels = [f"balance_not_updated_after_cheque_or_cash_deposit_{n}" for n in range(20)]
    made = html(tickets(60, {5, 25, 7}, labels=labels))
    page = show(made, viewport={"width": width, "height": 700})
    assert table(page, "Confusion: label") == [[*labels[5:7], "2"], [*labels[7:9], "1"]]
    scroller = card(page, "Confusion: label").locator(".scroll")
    assert scroller.evaluate("box => box.scrollWidth - box.clientWidth") == 0


def test_bands_and_free_text_are_not_categories():
    cases = [Case(f"c{n}", n, {"n": f">= {n % 2}", "text": f"reply {n}"}) for n in range(20)]
    assert b"Confusion" not in html(scored(cases, lambda case: {"n": 0, "text": "no"}))


@pytest.mark.parametrize("make", [hostile_dataset, hostile_suite])
def test_hostile_text_stays_text(show, make):
    texts = []
    for draw in (trend, ranked, html):
        page = show(draw(make(), make("old")))
        texts.append(page.inner_text("main"))
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    go(page, "#/runs")
    for href in page.eval_on_selector_all(".row", "rows => rows.map(row => row.hash)"):
        go(page, href)
        expect(page.locator(".run").first).to_be_visible()
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
        assert page.locator("a:not([href^='#/'])").count() == 0
        texts.append(page.inner_text("main") + page.title())
    assert all("<img src=x" in text for text in texts)
    assert not set("".join(texts)) & set("\x00\x1b\x9b\u202e")


def test_hostile_text_in_a_trace_and_a_diff_stays_text(show, store):
    results = save(store, suite())
    missed = next(each for each in results.runs if each.case_id == "f__a-tiny__low")
    save_trace(store, results.meta, missed.case_id, HOSTILE)
    save_files(store, results.meta, missed, {"git-diff.patch": f"+{HOSTILE}", "<b>.txt": HOSTILE})
    page = show(html(results, store=store), f"#/case?open={missed.case_id}")
    for place in (".diff", ".message.assistant .text"):
        expect(page.locator(place).first).to_contain_text("</script><img src=x")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert not set(page.text_content("main")) & set("\x00\x1b\x9b\u202e")


@pytest.mark.parametrize(
    "draw",
    [
        lambda: html(tickets(30, {1}), tickets(30, {2}, "old")),
        lambda: html(suite()),
        lambda: trend(suite("old"), suite()),
        lambda: html(hostile_dataset()),
    ],
)
def test_every_view_fits_a_phone_and_follows_dark_mode(show, draw):
    page = show(draw(), **PHONE)
    for link in ("[id='tab:Cases']", ".row", None):
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator(".why").evaluate_all(
            "all => all.every(it => it.scrollWidth <= it.clientWidth)"
        )
        if link:
            go(page, page.locator(link).first.get_attribute("href"))
    colours = "[...getComputedStyle(document.body).color.matchAll(/\\d+/g)].map(Number)"
    assert max(page.evaluate(colours)) < 60
    page.emulate_media(color_scheme="dark")
    assert min(page.evaluate(colours)) > 200
