"""Each way of running that the example shows."""

import pytest


@pytest.fixture
def example(sandbox):
    return sandbox.copy_example()


def test_plain_pytest_runs_only_the_ordinary_test(example):
    assert "1 passed, 16 skipped" in example.pytest().expect().out
    assert example.metas() == []


def test_the_function_and_the_body_agree(example):
    example.pytest("--cef-dataset", "replies").expect()
    passed = {meta["subject"]: meta["summary"]["passed"] for meta in example.metas()}
    assert passed == {None: 4, "test_over_http": 4}


def test_a_function_adds_a_score_to_each_cell(example):
    example.pytest("--cef-suite", "bug-fix").expect()
    (meta,) = example.metas()
    counts = meta["summary"]["fields"]["test_the_fix_is_one_commit"]
    assert counts["passed"] + counts["failed"] == meta["summary"]["runs"] == 6


def test_the_hosted_workflow_runs_the_version_that_is_pinned(example):
    next_version = ("--cef-dataset", "triage", "--cef-workflow-version", "1.5.0")
    example.pytest(*next_version).expect()
    example.pytest(*next_version, "--cef-target", "hosted:Platform").expect()
    example.pytest("--cef-dataset", "triage", "--cef-target", "hosted:Platform").expect()
    direct, pinned, live = (meta["summary"]["passed"] for meta in example.metas())
    assert direct == pinned > live
