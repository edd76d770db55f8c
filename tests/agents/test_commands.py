"""`cefeval estimate` and `cefeval scan`."""

import os

import pytest

from pytest_cefeval.agents.git import run_git
from pytest_cefeval.redaction import SecretFinder
from tests.support.suites import suite_toml, write_project

MODELS = """
[tool.cefeval.agents.shell.models]
"a/1" = {input-price = 1.0, output-price = 1.0}
"a/2" = {input-price = 3.0, output-price = 3.0}
"b/1" = {}
"""
# Joined at run time, so that scanners of this repository have nothing to find.
AWS_KEY = "AKIA" + "Q7X2" * 4
SECRETS = [
    ("key = {}", AWS_KEY),
    ("+url: https://me:{}@host/path", "hunter2hunter2"),
    ("Authorization: Bearer {}", "abcdefgh12345678.z"),
    ('{{\\"api_key\\": \\"{}\\"}}', "q8Zr1" * 4),
    ("export DB_PASSWORD={}", "c0rrect-horse-battery"),
    ("AWS_SECRET_ACCESS_KEY = {}", "wJ4/K7+b" * 5),
    ("({})", "sk-ant-api03-" + "x9" * 20),
    ("{}", "xoxb-" + "1234-" * 5 + "z"),
    ("{}", "eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0." + "s1gn" * 4),
    ("+{}-----END RSA PRIVATE KEY-----", "-----BEGIN RSA " + "PRIVATE KEY-----\n+MIIE/a+b\n+c=\n+"),
]


@pytest.mark.parametrize(("around", "secret"), SECRETS, ids=range(len(SECRETS)))
def test_a_secret_is_known_by_its_shape(around, secret):
    assert SecretFinder({}).redact(around.format(secret)) == around.format("[redacted]")


@pytest.mark.parametrize(
    "text",
    [
        "token = read_token_from_s3(path)",
        "password = settings.DATABASE_PASSWORD",
        "api_key: ${{ secrets.API_KEY }}",
        "postgres://me:${PASSWORD}@host",
        "the task-runner-configuration-file",
        '"input_tokens": 123456789012345',
        "index 3b18e512dba79e4c8300dd08aeb37f8e728b8dad..0000000",
    ],
)
def test_ordinary_code_is_left_alone(text):
    assert SecretFinder({"SHORT_KEY": "the"}).redact(text) == text


def test_scan_shows_secrets_masked_also_inside_binary_patches(sandbox, tmp_path):
    write_project(sandbox)
    assert sandbox.cefeval("scan", "--json").json() == {"files": 3, "findings": []}
    repo = tmp_path / "source"
    run_git(tmp_path, "init", "-q", repo)
    (repo / "a.env").write_text(f"A=1\nID={AWS_KEY}\n")
    (repo / "b.env").write_text(f"ID={AWS_KEY}\n", encoding="utf-16")
    run_git(repo, "add", ".")
    sandbox.write(
        "fixtures/one/dirty.patch", os.fsencode(run_git(repo, "diff", "--cached", "--binary"))
    )
    finished = sandbox.cefeval("scan").expect(1)
    assert "dirty.patch:8: AWS access key: AKIA********" in finished.out
    assert finished.out.count("AWS access key") == 2
    assert AWS_KEY[4:8] not in finished.text + sandbox.cefeval("scan", "--json").expect(1).text


def test_estimate_sums_by_provider_and_keeps_unpriced_apart(sandbox):
    write_project(sandbox, "touch $2/ran", MODELS, models=["a/1", "a/2", "b/1"], reps=3)
    estimated = sandbox.cefeval("estimate", "--suite", "s", "--json").json()
    assert [list(each.values()) for each in estimated["providers"]] == [
        ["a", 6, pytest.approx(3 * 0.183 * (1 + 3)), 360, []],
        ["b", 3, None, 180, ["b/1"]],
    ]
    assert (estimated["runs"], estimated["wallS"]) == (9, 360)
    total = sandbox.cefeval("estimate", "--suite", "s", "--jobs", 1).expect().out.splitlines()[3]
    assert total.split() == ["total", "9", "0:09:00", "$2.20", "+", "unpriced"]
    assert not (sandbox.root / "out/ran").exists()
    assert not (sandbox.root / ".cefeval").exists()


def test_estimate_prices_an_earlier_experiments_tokens_for_each_model(sandbox):
    script = """echo '{"tokensInput": 2000000}' > $CEFEVAL_USAGE_FILE"""
    write_project(sandbox, script, MODELS, models=["a/1"])
    sandbox.pytest("--cef-suite", "s").expect()
    sandbox.write("suites/t.toml", suite_toml(models=["a/1", "a/2"], reps=500, perProviderJobs=2))
    estimated = sandbox.cefeval(
        "estimate", "--suite", "t", "--profile-from", "latest", "--json"
    ).json()
    [record] = sandbox.records().values()
    assert estimated["costUsd"] == 500 * 2 * (1 + 3)
    assert estimated["wallS"] == pytest.approx(
        500 * record["metrics"]["durationMs"] / 1000, abs=0.1
    )


@pytest.mark.parametrize("command", [["scan"], ["estimate", "--suite", "s"], ["validate"]])
def test_what_a_task_prints_stays_out_of_the_json(sandbox, command):
    write_project(sandbox)
    config = (sandbox.root / "pyproject.toml").read_text()
    sandbox.write("pyproject.toml", config.replace("tests.support.suites", "loud"))
    sandbox.write(
        "loud.py",
        """
        import subprocess
        from tests.support.suites import TidyTask
        print("from Python")
        subprocess.run(["echo", "from a child"])
        """,
    )
    finished = sandbox.cefeval(*command, "--json")
    assert finished.json()
    assert sorted(finished.err.splitlines()) == ["from Python", "from a child"]


def test_a_cell_that_runs_again_keeps_both_runs_files(sandbox):
    write_project(sandbox, "if [ -e $2/ran ]; then echo second; else echo first; exit 3; fi")
    options = ("--suite", "s", "--experiment", "e", "--retry-errors")
    sandbox.cefeval("eval", *options).expect()
    sandbox.write("out/ran", "")
    sandbox.cefeval("eval", *options).expect()
    kept = sandbox.root.glob(".cefeval/tasks/tidy/experiments/e/artifacts/*/*/stdout.txt")
    printed = {path.parent.name: path.read_text() for path in kept}
    assert printed == {"a1": "first\n", "a2": "second\n"}
    assert [record["attempt"] for record in sandbox.records().values()] == [2]


def test_validate_finds_a_misspelt_weight_as_a_run_would(sandbox):
    write_project(sandbox, "touch $2/ran", weights="claen = 1")
    assert "did you mean 'clean'" in sandbox.cefeval("validate").expect(4).err
    assert not (sandbox.root / "out/ran").exists()
