"""`cefeval instances`, `validate --oracle`, `export --predictions` and `init --suite`."""

import json

from pytest_cefeval.agents.git import run_git
from tests.support.repos import (
    FIX,
    FIXED,
    NEW_TESTS,
    START,
    commit,
    make_instance,
    write_benchmark,
)


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_fix_commits_become_instances_and_others_are_skipped_with_a_reason(sandbox, tmp_path):
    repo, output = tmp_path / "source", sandbox.root / "suites/bugs.jsonl"
    base = commit(repo, START)
    broken = "\n\ndef test_broken():\n    assert False\n"
    fix = commit(repo, {"pages.py": FIXED, "tests/test_pages.py": NEW_TESTS + broken}, "Round up")
    commit(repo, {"README": "Pages"})
    commit(repo, {"README": "Paging", "tests/test_pages.py": NEW_TESTS})
    said = sandbox.cefeval("instances", "../source", f"{base}..HEAD", "-o", output, "--json").json()
    assert list(said["skipped"].values()) == [
        "it changes no test",
        "none of its 2 tests fails before it and passes after it",
    ]
    [instance] = lines_of(output)
    assert "test_short" in instance.pop("test_patch")
    assert instance.pop("patch").count("diff --git") == 1
    assert instance == {
        "instance_id": f"source-{fix[:10]}",
        "repo": "../../source",
        "base_commit": base,
        "problem_statement": "Round up",
        "FAIL_TO_PASS": ["tests/test_pages.py::test_short"],
        "PASS_TO_PASS": ["tests/test_pages.py::test_full"],
    }
    output.write_text(output.read_text().replace("Round up", "Reworded"))
    sandbox.cefeval("instances", repo, fix, "-o", output).expect()
    assert [each["problem_statement"] for each in lines_of(output)] == ["Reworded"]


def test_the_oracle_names_each_instance_that_cannot_tell_a_fix_from_none(sandbox, tmp_path):
    sound = make_instance(tmp_path / "source")
    easy = sound | {"instance_id": "easy", "FAIL_TO_PASS": sound["PASS_TO_PASS"]}
    wrong = sound | {"instance_id": "wrong", "patch": sound["patch"].replace("-(-", "+(+")}
    write_benchmark(sandbox, [sound, easy, wrong], {"never": "exit 1"})
    said = sandbox.cefeval("validate", "--oracle", "bugs").expect(4).text
    assert "ok: last-page fails untouched and passes solved" in said
    assert "easy: it passes untouched" in said
    assert "wrong: it fails with its own solution" in said
    assert sandbox.metas() == []


def test_predictions_apply_and_a_rescore_takes_todays_tests(sandbox, tmp_path):
    repo = tmp_path / "source"
    instance = make_instance(repo)
    scripts = {"fixes": f"{FIX}; echo new > NOTES", "idle": "true", "crashes": f"{FIX}; exit 1"}
    scripts["rounds"] = "sed -i 's|total // size|round(total / size)|' pages.py"
    write_benchmark(sandbox, [instance], scripts)
    sandbox.pytest("--cef-suite", "bugs", "--cef-experiment", "first").expect()
    sandbox.cefeval("export", "first", "--predictions", "-o", "out.jsonl").expect()
    patches = {each["model_name_or_path"]: each for each in lines_of(sandbox.root / "out.jsonl")}
    assert patches["idle"] == {
        "instance_id": "last-page",
        "model_name_or_path": "idle",
        "model_patch": "",
    }
    run_git(repo, "checkout", "-q", instance["base_commit"])
    run_git(repo, "apply", input=patches["fixes"]["model_patch"].encode())
    assert [(repo / name).read_text() for name in ("pages.py", "NOTES")] == [FIXED, "new\n"]

    instance["test_patch"] = instance["test_patch"].replace("(21, 10) == 3", "(26, 10) == 3")
    write_benchmark(sandbox, [instance], dict.fromkeys(scripts, "exit 9"))
    sandbox.cefeval("rescore", "first", "--experiment", "second").expect()
    for name, winners in (("first", ["fixes"]), ("second", ["fixes", "rounds"])):
        rows = [record["cell"] for record in sandbox.records(name).values()]
        assert {row["contestant"]: row["composite"] for row in rows} == {
            each: each in winners for each in scripts
        }


def test_init_writes_a_benchmark_that_runs_and_keeps_what_is_there(sandbox):
    sandbox.write("pyproject.toml", '[project]\nname = "mine"\n')
    assert "next: pytest --cef-suite example" in sandbox.cefeval("init", "--suite").expect().out
    assert "nothing was written" in sandbox.cefeval("init", "--suite").expect().out
    assert 'name = "mine"' in (sandbox.root / "pyproject.toml").read_text()
    sandbox.cefeval("eval", "--suite", "example").expect()
    verdicts = {each["cell"]["contestant"]: each["pass"] for each in sandbox.records().values()}
    assert verdicts == {"careful-script": True, "hasty-script": False}
