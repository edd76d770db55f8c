"""Experiments to look at, and ways to read a page."""

import json
import re

from pytest_cefeval import Outcome, Score, run_experiment
from pytest_cefeval.cases import Case
from pytest_cefeval.results.artifacts import artifact_folder
from pytest_cefeval.results.keys import RunId, experiment_prefix, run_key
from pytest_cefeval.results.repository import encode_meta
from pytest_cefeval.results.traces import Trace, trace_key
from tests.support.results import cell, experiment, field, scored

LABELS = ["account", "billing", "shipping"]


def tickets(count, wrong, experiment_id="exp", labels=LABELS, **meta):
    """In memory: case `t<n>` gets the next label if `n` is in `wrong`."""
    cases = [
        Case(f"t{at}", {"text": f'ticket <{at}> "née"'}, {"label": labels[at % len(labels)]})
        for at in range(count)
    ]

    def answer(case):
        at = int(case.id[1:])
        return {"label": labels[(at + (at in wrong)) % len(labels)], "order": 2**64 + 1}

    return scored(cases, answer, experiment_id, **meta)


def suite(experiment_id="exp", cheap=0.6, **meta):
    """Costs that span four powers of ten, an unpriced model, a fault and a timeout."""

    def graded(fixture, model, composite, **more):
        made = cell(fixture, model, composite, passed=composite > 0.5, **more)
        made.scores = [field("solved", composite > 0.5, expected=True, actual=composite > 0.5)]
        return made

    runs = [
        graded("f", "a/dear", 0.9, cost=20.0, contended=True),
        graded("g", "a/dear", 0.8, cost=20.0),
        graded("f", "a/cheap", cheap, cost=0.02),
        cell("g", "a/cheap", 0, cost=0.02, status="timeout"),
        graded("f", "a/tiny", 0.2, cost=0.002),
        graded("g", "a/tiny", 0.1, cost=0.002),
        graded("f", "b/local", 0.1),
        cell("g", "b/local", 0, status="failed", fault="grade raised"),
    ]
    return experiment(runs, experiment_id, dataset="fixes", **meta)


def save(store, results):
    """Stores an experiment that was built in memory, without its cases."""
    prefix = experiment_prefix(results.meta)
    for run in results.runs:
        store.put(run_key(prefix, RunId(run.case_id, run.repeat)), run.encode())
    store.put(prefix + "meta.json", encode_meta(results.meta))
    return results


def save_trace(store, meta, case_id, said="It is about billing.", repeat=1):
    """A model that calls a tool and then answers `said`, and a judge."""

    def message(role, **part):
        return {"role": role, "parts": [{"type": "text", **part}]}

    tool_call = {"type": "tool_call", "name": "find_order", "arguments": {"order": said[:200]}}
    found = {"type": "tool_call_response", "name": "find_order", "response": {"paid": 2}}
    first = {
        "model": "small-1",
        "input": [message("system", content="Sort tickets."), message("user", content=case_id)],
        "output": [message("assistant", **tool_call)],
        "usage": {"input": 120, "output": 15},
        "cost": 0.0004,
        "durationMs": 1500,
        "rawReply": {"contentType": "text/plain", "body": "kept-for-reuse-only"},
    }
    second = {
        "model": "small-1",
        "input": [message("tool", **found)],
        "output": [message("assistant", content=said)],
        "retries": 2,
    }
    judge = {"step": "score", "model": "judge-1", "output": [message("assistant", content="No.")]}
    trace = Trace.model_validate({"calls": [first, second, judge]})
    key = trace_key(experiment_prefix(meta), RunId(case_id, repeat))
    store.put(key, trace.model_dump_json().encode())


def save_files(store, meta, run, files):
    for name, text in files.items():
        store.put(f"{experiment_prefix(meta)}artifacts/{artifact_folder(run)}{name}", text.encode())


def write_tickets(folder, count=12):
    """A data file of cases that `run_tickets` answers."""
    cases = [
        {
            "id": f"case-{at}",
            "input": {"number": at, "text": f"About my {LABELS[at % 3]}"},
            "expected": {"label": LABELS[at % 3]},
            "tags": ["even" if at % 2 == 0 else "odd"],
            "limits": {"maxCost": 0.008},
        }
        for at in range(count)
    ]
    (folder / "tickets.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))


def brevity(case, output):
    return Score(None, "counted in letters", value=len(output["label"]) / 10)


def run_tickets(experiment_id, wrong=(), flaky=(), raising=(), padding="", **options):
    """A real, priced experiment in the current folder. `flaky` cases miss their second repeat."""

    def target(input, context):
        at = input["number"]
        if at in raising:
            raise ValueError("no such ticket")
        missed = at in wrong or (at in flaky and context.repeat == 2)
        output = {"label": LABELS[(at + missed) % 3], "reply": {"text": f"{padding} reply{at}."}}
        return Outcome(output, tokens=100 + at, cost=0.001 * (at + 1), duration_ms=100 * (at + 1))

    return run_experiment(
        "tickets.jsonl", target=target, scorers=[brevity], experiment_id=experiment_id, **options
    )


def names(page):
    """A locator of the listed cases' ids."""
    return page.locator(".row .name > b")


def card(page, title):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=title, exact=True))


def table(page, title):
    card(page, title).wait_for()
    return [row.split() for row in card(page, title).locator("tbody tr").all_inner_texts()]


def go(page, address):
    """Follows an address, and waits until its view has replaced the one before."""
    before = page.query_selector("main > *")
    page.evaluate("address => { location.hash = address }", address)
    before.wait_for_element_state("hidden")


def found(page):
    """How many runs, and how many cases, the list says that it has."""
    return tuple(map(int, re.findall(r"\d+", page.inner_text("#found").replace(",", ""))))
