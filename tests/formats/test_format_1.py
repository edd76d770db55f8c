"""A project and store that version 0.1.0 wrote. Never regenerate it: add a new one beside it.

It has revisions, a tombstone, an archived case, a baseline, drafts, a retried experiment, one that
a budget stopped, a suite's, and an export. Its cases are model-labelled.
"""

import json
import shutil
from pathlib import Path

import pytest

EXPERIMENTS = {
    "retried": ("completed", 10, 8),
    "drafted": ("completed", 3, 3),
    "unfinished": ("partial", 1, 1),
    "cells": ("partial", 2, 1),
}


@pytest.fixture
def old(sandbox):
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.gz"), sandbox.root, filter="data")
    return sandbox


def quietly(old, *args):
    finished = old.cefeval(*args, "--json")
    assert [line for line in finished.err.splitlines() if "is partial" not in line] == []
    return finished.json()


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_record_reads_back_as_it_was_written(old, name):
    stored = old.records(name, "store")
    (meta,) = [each for each in old.metas("store") if each["id"] == name]
    exported = quietly(old, "export", name)
    read = {f"{run['caseId']}.{run['repeat']}": run for run in exported["runs"]}
    assert read.keys() == stored.keys()
    assert all(stored[key].items() <= read[key].items() for key in stored)
    shown = quietly(old, "show", name)
    assert (shown["status"], len(read), shown["summary"]["passed"]) == EXPERIMENTS[name]
    assert meta["summary"].items() <= shown["summary"].items()


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_reports_are_rebuilt(old, name):
    (junit,) = old.root.glob(f"store/*/*/experiments/{name}/junit.xml")
    junit.unlink()
    quietly(old, "report", name)
    assert junit.read_text().count("<testcase ") == EXPERIMENTS[name][1]


def test_versions_drafts_and_the_baseline(old):
    notes = old.cefeval("versions", "triage").expect().out
    assert "first" in notes
    assert "auto: 0 added, 1 edited, 2 removed" in notes
    assert quietly(old, "baseline", "triage")["baselineId"] == "retried"
    assert quietly(old, "compare", "retried", "drafted")["datasetDiff"] == {
        "added": [],
        "removed": ["account-hacked", "billboard-ad"],
        "edited": ["app-crash", "billed-after-trial"],
    }


def test_the_export_is_a_baseline(old):
    compared = quietly(old, "compare", "retried.json", "retried")
    assert (compared["comparedOn"], compared["delta"]) == (5, 0)


def test_the_live_cases_are_pulled(old):
    quietly(old, "pull", "triage", "--dir", "pulled")
    cases = {p.stem: json.loads(p.read_text()) for p in old.root.glob("pulled/triage/cases/*")}
    assert sorted(cases) == ["app-crash", "billed-after-trial", "blank-page"]
    assert cases["app-crash"]["input"]["text"].startswith("Hello. ")


def test_the_unfinished_experiment_resumes_with_what_it_had_spent(old):
    resume = ("--cef-dataset=triage", "--cef-experiment=unfinished", "--cef-concurrency=1")
    assert "1 replayed, 1 called" in old.pytest(*resume, "--cef-max-cost=0.5").expect().out
    assert "2 replayed, 1 called" in old.pytest(*resume).expect().out
    assert quietly(old, "show", "unfinished")["status"] == "completed"
