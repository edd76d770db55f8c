import shutil

from pytest_cefeval.scoring.expectations import OPERATORS
from tests.support.tools import REPO

EXAMPLE = REPO / "example_project"


def test_the_dataset_uses_every_matcher():
    cases = "".join(path.read_text() for path in EXAMPLE.glob("datasets/triage/cases/*.json"))
    spellings = [*(f'"{name}"' for name in OPERATORS), '">= ', '"> ', '"<= ', '"< ']
    assert [spelling for spelling in spellings if spelling not in cases] == []


def test_the_next_version_is_better_with_two_regressions(sandbox):
    shutil.copytree(EXAMPLE, sandbox.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    passing = {}
    for version in ("1.4.0", "1.5.0"):
        options = (f"--cef-workflow-version={version}", f"--cef-experiment={version}")
        sandbox.pytest("--cef-dataset=triage", *options).expect()
        records = sandbox.records(version).values()
        assert {record["status"] for record in records} == {"completed"}
        assert None not in {score["pass"] for record in records for score in record["scores"]}
        passing[version] = {record["caseId"] for record in records if record["pass"]}
    assert passing["1.4.0"] - passing["1.5.0"] == {"billboard-ad", "payload-rejected"}
    assert len(passing["1.5.0"] - passing["1.4.0"]) == 11


def test_the_demos_model_has_a_cost_and_a_trace(sandbox):
    sandbox.copy_example().pytest("--cef-dataset=triage", "--cef-target=with_model:run").expect()
    assert sandbox.metas()[0]["summary"]["totalCost"] > 0
    shown = sandbox.cefeval("show", "latest", "--dataset=triage", "--case=two-orders").expect().out
    assert 'assistant calls: find_order({"order": "ORD-4410"})' in shown
