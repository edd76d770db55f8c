"""Scratch repos, git's surroundings, and secrets."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from pytest_cefeval.agents.git import run_git
from pytest_cefeval.agents.tasks import PreparedRun
from pytest_cefeval.errors import InputError
from pytest_cefeval.runner.run import Run
from tests.support.sandbox import wait_until
from tests.support.suites import COMMIT, suite_toml

TOKEN = "ghp_" + "a1B2" * 9


def plain_git(repo, *args):
    """As a task would run it that knows nothing of `run_git`."""
    return subprocess.check_output(["git", *args], cwd=repo, text=True)


def plain_grade(fixture, prepared):
    return {"clean": not plain_git(prepared.repo, "status", "--porcelain")}


def plain_prepare(fixture, workdir):
    plain_git(workdir, "init", "-q")
    plain_git(workdir, "commit", "-q", "--allow-empty", "-m", "start")
    (workdir / "a.txt").write_text("new")
    return PreparedRun(workdir, plain_git(workdir, "rev-parse", "main").strip())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def users_repo(tmp_path, monkeypatch):
    """We run inside one of its hooks, for a user whose config would spoil everything."""
    repo, home = tmp_path / "theirs", Path.home()
    run_git(tmp_path, "init", "-q", repo)
    run_git(repo, "commit", "-q", "--allow-empty", "-m", "theirs")
    (home / "hooks").mkdir()
    for name in ("pre-commit", "applypatch-msg"):
        (home / "hooks" / name).write_text("#!/bin/sh\nexit 1\n")
        (home / "hooks" / name).chmod(0o755)
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/ignore").write_text("*.txt\n")
    (home / ".gitconfig").write_text(
        f"[core]\nhooksPath = {home}/hooks\n[commit]\ngpgSign = true\n[init]\ndefaultBranch = x\n"
    )
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    monkeypatch.setenv("GIT_WORK_TREE", str(repo))
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'status.showuntrackedfiles=no'")
    monkeypatch.setenv("GIT_AUTHOR_NAME", "The User")
    return repo


@pytest.mark.parametrize("own_git", [False, True])
def test_the_users_git_changes_nothing_and_is_not_changed(bench, users_repo, own_git):
    if own_git:
        bench.task.prepare, bench.task.grade = plain_prepare, plain_grade
    before, environment = contents(users_repo) | contents(Path.home()), dict(os.environ)
    record = bench.run(
        f"{COMMIT} && touch b.txt && git config --global status.showUntrackedFiles no"
    )
    assert (record.error, record.cell["clean"]) == (None, False)
    assert len(record.output["commits"]) == 1
    assert "The User" not in bench.artifacts["git-log.txt"]
    assert contents(users_repo) | contents(Path.home()) == before
    assert dict(os.environ) == environment


@pytest.mark.parametrize(
    "planted",
    [
        "git config status.showUntrackedFiles no",
        "mkdir .git/info; echo left > .git/info/exclude",
        'git config core.fsmonitor "touch $OUT/ran;:"',
        "git config --unset core.hooksPath; mkdir .git/hooks; cd .git/hooks; "
        'printf "#!/bin/sh\\ntouch $OUT/ran" > post-index-change; chmod +x *',
        "mkdir .git/info; echo '* filter=x' > .git/info/attributes; touch -d 2001-01-01 a.txt; "
        'git config filter.x.clean "touch $OUT/ran; cat"',
    ],
)
def test_what_the_agent_plants_in_dot_git_does_not_reach_grading(bench, planted):
    bench.task.grade = plain_grade
    record = bench.run(f"{COMMIT}; touch left; {planted}")
    assert (record.error, record.cell["clean"]) == (None, False)
    assert not (bench.out / "ran").exists()


def test_scratch_repos_are_under_the_namespace_and_removed(bench, scratch):
    script = f"pwd; mkdir -p cache/{'d/' * 1100}; chmod 500 cache/d cache"
    bench.run(script, config={"scratch-namespace": "ours"})
    assert Path(bench.artifacts["stdout.txt"]).is_relative_to(scratch / "ours")
    assert list((scratch / "ours").iterdir()) == []


def test_repos_do_not_pile_up_during_a_run(bench, scratch):
    with contextlib.closing(bench.load()) as subject:
        for _ in range(3):
            run = Run(subject.run_ids[0], bench.experiment)
            subject.score(run, subject.call(run))
        wait_until(lambda: not os.listdir(next(scratch.glob("cefeval/*"))))


def test_a_kept_repo_is_named_in_the_record(bench):
    repo = bench.run(keep_repos=True).output["repo"]
    assert run_git(repo, "log", "-1", "--format=%s") == "feat: the work\n"


@pytest.mark.parametrize("link", ["link", "tmp/cefeval"])
def test_a_scratch_folder_that_resolves_into_home_is_refused(bench, tmp_path, monkeypatch, link):
    (tmp_path / link).symlink_to(Path.home())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / link.partition("/")[0]))
    with pytest.raises(InputError, match=r"inside HOME.*set TMPDIR"):
        bench.load()


def test_the_agent_is_not_told_which_fixture_it_has(bench, monkeypatch):
    (bench.root / "fixtures/one").rename(bench.root / "fixtures/split-in-3")
    monkeypatch.setenv("PYTEST_CURRENT_TEST", "s.toml::split-in-3")
    bench.run("pwd; env; grep -r split .. ../..", suite=suite_toml(fixtures=["split-in-3"]))
    assert "PATH=" in bench.artifacts["stdout.txt"]
    assert "split-in-3" not in bench.artifacts["stdout.txt"]


def test_store_and_wallet_secrets_are_withheld(bench, monkeypatch):
    withheld = {
        *("CEF_EVAL_KEY", "CEF_EVAL_SECRET", "CEF_KEYSTORE", "CEF_KEYSTORE_PASSWORD"),
        *("CEF_SECRET_PHRASE", "CEF_ACCESS_TOKEN", "CEF_DDC_ACCESS_TOKEN"),
        *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    }
    passed = {"OPENAI_API_KEY", "AWS_SESSION_TOKEN"}
    for name in withheld | passed:
        monkeypatch.setenv(name, "x")
    bench.run("env | cut -d= -f1", agent={"pass-env": ["AWS_SESSION_TOKEN"]})
    assert set(bench.artifacts["stdout.txt"].split()) & (withheld | passed) == passed


def test_secrets_are_redacted_from_artifacts_and_the_record(bench, monkeypatch):
    monkeypatch.setenv("MODEL_API_KEY", "plain-looking-value")
    monkeypatch.setenv("CEF_SECRET_PHRASE", "words-of-a-wallet")
    secrets = f"plain-looking-value words-of-a-wallet {TOKEN}"
    bench.task.grade = lambda *_: {"clean": True, "note": secrets}
    script = f"S='{secrets}'; echo $S | tee a.txt; git commit -qam \"$S\"; echo $S >&2; exit 1"
    suite = suite_toml(tables='[expected]\nnote = "other"')
    record = bench.run(script, suite=suite)
    kept = [*bench.artifacts.values(), record.encode().decode()]
    assert not [secret for secret in secrets.split() for text in kept if secret in text]
    assert sum("[redacted] [redacted] [redacted]" in text for text in kept) == 5
