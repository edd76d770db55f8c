"""A team's day with the commands, against a real S3 server."""

import json

import pytest

PREFIX = "workflows/ticket-triage/datasets/triage/"
CASE = "datasets/triage/cases/refund-angry.json"


@pytest.fixture
def project(sandbox, bucket):
    sandbox.env.update(bucket.env)
    sandbox.write(
        "pyproject.toml",
        """
        [tool.cefeval.workflows.ticket-triage]
        target = "app:live"
        version = "1.4.0"
        versions."1.5.0".target = "app:upcoming"
        """,
    )
    sandbox.write(
        "app.py",
        """
        def live(input): return {"category": "other"}
        def upcoming(input): return {"category": "billing"}
        """,
    )
    return sandbox


def case(text):
    return {"input": {"text": text}, "expected": {"category": "billing"}}


def test_the_walkthrough(project, bucket):
    def cefeval(line):
        return project.cefeval(*line.split(), "--json").json()

    cefeval("create triage --max-duration-ms 30000")
    cefeval("pull triage")
    header = json.loads((project.root / "datasets/triage/header.json").read_bytes())
    assert header["limits"] == {"maxDurationMs": 30000}
    project.write(CASE, case("I want my money back NOW"))
    assert cefeval("push triage --cut first")["added"] == ["refund-angry"]
    project.write(CASE, case("I want my money back"))
    assert cefeval("push triage")["edited"] == ["refund-angry"]

    project.cefeval("run", "triage").expect()
    (first,) = bucket.metas()
    cefeval(f"run triage --workflow-version 1.5.0 --repeats 3 --baseline {first['id']}")
    cefeval("run triage --dataset-version 1")
    metas = bucket.metas()
    assert [(m["datasetVersion"], m["workflowVersion"], m["summary"]["passed"]) for m in metas] == [
        (2, "1.4.0", 0),
        (2, "1.5.0", 3),
        (1, "1.4.0", 0),
    ]
    assert bucket.records(first["id"])["refund-angry.1"]["scores"][-1]["key"] == "maxDurationMs"
    listed = project.cefeval("experiments", "triage").expect().out
    assert all(meta["id"] in listed for meta in metas)
    assert cefeval(f"compare {first['id']} {metas[1]['id']}")["fixed"] == ["refund-angry"]
    assert [(v["note"], v["experiments"]) for v in cefeval("versions triage")] == [
        ("first", 1),
        ("auto: 0 added, 1 edited, 0 removed", 2),
    ]

    cefeval(f"baseline triage {first['id']}")
    project.write("datasets/triage/header.json", {**header, "description": "Support tickets"})
    cefeval("push triage")
    assert json.loads(bucket.read(PREFIX + "header.json"))["baselineId"] == first["id"]

    bucket.write("evals/datasets/old/header.json", b'{"workflowId": "ticket-triage"}')
    bucket.write("evals/datasets/old/cases/a/r1.json", json.dumps(case("hello")))
    assert cefeval("migrate")["datasets"] == ["ticket-triage/old"]
    assert cefeval("pull old")["written"] == ["a"]


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_branch_never_changes_the_teams_dataset(project, bucket, workers):
    project.write(CASE, case("as the team has it"))
    dropped = project.write("datasets/triage/cases/dropped.json", case("not on the branch"))
    project.cefeval("push", "triage", "--cut", "first").expect()
    before = {key: bucket.read(key) for key in bucket.keys(PREFIX + "*")}

    dropped.unlink()
    project.write(CASE, {"input": {"text": "on the branch"}, "expected": {"category": "other"}})
    project.write("datasets/triage/cases/new.json", case("only on the branch"))
    done = project.pytest("--cef-dataset", "triage", "-n", workers).expect()

    assert "2 cases run as drafts" in done.out
    assert {key: bucket.read(key) for key in bucket.keys(PREFIX + "*")} == before
    (meta,) = bucket.metas()
    assert (meta["drafts"], meta["omitted"]) == (["new", "refund-angry"], ["dropped"])
    assert {name: run["pass"] for name, run in bucket.records().items()} == {
        "new.1": False,
        "refund-angry.1": True,
    }
    assert b"on the branch" in bucket.read(*bucket.keys("*/drafts/refund-angry.json"))
