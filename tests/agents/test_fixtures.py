"""Fixture folders and the repos made from them."""

import codecs
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_cefeval.agents.fixtures import load_fixture, load_fixtures, materialize
from pytest_cefeval.agents.git import run_git
from pytest_cefeval.agents.tasks import Fixture, Group
from pytest_cefeval.errors import InputError
from tests.support.repos import commit
from tests.support.suites import DIRTY_PATCH, FIRST_PATCH, suite_toml, write_fixture


@pytest.fixture
def fixture(tmp_path):
    write_fixture(tmp_path / "f/one")
    return load_fixtures(tmp_path / "f")[0]


def test_every_key_is_read(tmp_path):
    text = (
        '\ufeffid = "x"\r\ndescription = "é"\r\nexpectedCommits = 2\r\ntimeoutS = 9\r\n'
        '[[group]]\r\ntype = "fix"\r\nsubject = "s"\r\npaths = ["a"]\r\n[source]\r\nany = 1\r\n'
    )
    write_fixture(tmp_path / "f/one", text)
    expected = Fixture("x", tmp_path / "f/one", "é", 2, (Group("fix", "s", ("a",)),), 9, {"any": 1})
    assert load_fixtures(tmp_path / "f") == [expected]


def test_all_bad_fixtures_are_reported_at_once(tmp_path):
    texts = {
        "a": "\ntimeouts = 1",
        "b": 'id = "../x"',
        "c": "timeoutS = 1",
        "d": 'id = "c"',
        "e": "",
    }
    for name, text in texts.items():
        write_fixture(tmp_path / "f" / name, text)
    with pytest.raises(InputError) as raised:
        load_fixtures(tmp_path / "f")
    first, second, third, fourth = raised.value.problems
    assert first.endswith("a/fixture.toml:2: unknown key 'timeouts' (did you mean 'timeoutS'?)")
    assert "not safe as a key" in second
    assert "'c' is also used" in third
    assert "is empty" in fourth


def test_the_change_is_unstaged_and_leaves_no_trace_in_git(fixture, tmp_path):
    prepared = materialize(fixture, tmp_path / "w")
    repo = prepared.repo
    assert run_git(repo, "status", "--short", "--branch") == "## main\n M a.txt\n"
    assert run_git(repo, "rev-list", "--all", "--reflog") == f"{prepared.base_tip}\n"
    assert "two" not in run_git(repo, "cat-file", "--batch-all-objects", "--batch")
    assert run_git(repo, "config", "--local", "user.name") == "Eval Agent\n"


def test_empty_commits_binary_files_modes_and_crlf_survive(tmp_path):
    source, folder = tmp_path / "source", tmp_path / "f/one"
    run_git(tmp_path, "init", "-q", source)
    (source / "dos.txt").write_bytes(b"a \r\nb\r\n")
    run_git(source, "add", ".")
    run_git(source, "commit", "-qm", "[core] first")
    run_git(source, "commit", "-qm", "nothing", "--allow-empty")
    run_git(source, "format-patch", "--root", "--always", "-o", folder / "history")
    (folder / "history/0003-blank.patch").touch()
    files = {"dos.txt": b"a \r\nc\r\n", "é x.bin": bytes(range(256))}
    for name, data in files.items():
        (source / name).write_bytes(data)
    (source / "é x.bin").chmod(0o755)
    (source / "link").symlink_to("dos.txt")
    run_git(source, "add", ".")
    (folder / "dirty.patch").write_bytes(os.fsencode(run_git(source, "diff", "--binary", "HEAD")))
    repo = materialize(Fixture("one", folder), tmp_path / "w").repo
    assert run_git(repo, "log", "--format=%s") == "0003-blank\nnothing\n[core] first\n"
    assert {name: (repo / name).read_bytes() for name in files} == files
    assert (repo / "link").is_symlink()
    assert (repo / "é x.bin").stat().st_mode & 0o100


def test_patches_saved_on_windows_give_the_same_repo(fixture, tmp_path):
    clean = materialize(fixture, tmp_path / "clean")
    for patch in fixture.dir.rglob("*.patch"):
        patch.write_bytes(codecs.BOM_UTF8 + patch.read_bytes().replace(b"\n", b"\r\n").rstrip())
    saved = materialize(fixture, tmp_path / "saved")
    assert saved.base_tip == clean.base_tip
    assert (saved.repo / "a.txt").read_bytes() == b"one\ntwo\n"


def test_a_fixture_with_no_patches_still_has_a_base(fixture, tmp_path):
    shutil.rmtree(fixture.dir / "history")
    (fixture.dir / "dirty.patch").unlink()
    prepared = materialize(fixture, tmp_path / "w")
    assert run_git(prepared.repo, "rev-list", "HEAD") == f"{prepared.base_tip}\n"


@pytest.mark.parametrize("name", ["history/0002.patch", "dirty.patch"])
def test_a_patch_that_does_not_apply_is_named(fixture, tmp_path, name):
    shutil.copy(fixture.dir / "history/0001.patch", fixture.dir / name)
    with pytest.raises(InputError, match=f"one/{name}: cannot be"):
        materialize(fixture, tmp_path / "w")


def test_a_fixture_is_built_once_until_it_changes(fixture, tmp_path, monkeypatch):
    commands, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda argv, **o: commands.append(argv[3]) or run(argv, **o)
    )
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda name: materialize(fixture, tmp_path / name), "abcd")
    assert commands.count("am") == 1
    run_git(first.repo, "commit", "-qam", "only here")
    assert {run_git(other.repo, "status", "--short") for other in others} == {" M a.txt\n"}
    (fixture.dir / "dirty.patch").write_text(DIRTY_PATCH.replace("two", "three"))
    assert (materialize(fixture, tmp_path / "e").repo / "a.txt").read_text() == "one\nthree\n"


def started_from(tmp_path, toml, files=()):
    folder = tmp_path / "f/one"
    for name in ("fixture.toml", *files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(toml if name == "fixture.toml" else name)
    [fixture] = load_fixtures(folder.parent)
    return materialize(fixture, tmp_path / "w").repo


def test_a_plain_folder_is_committed_without_the_files_beside_it(tmp_path):
    repo = started_from(tmp_path, "timeoutS = 5", ["repo/src/a.py", "repo/.hidden", "answer.txt"])
    assert run_git(repo, "ls-files").split() == [".hidden", "src/a.py"]
    assert run_git(repo, "status", "--short") == ""


def test_a_repository_is_taken_at_its_commit_with_nothing_later(tmp_path):
    first = commit(tmp_path / "source", {"a": "early"})
    commit(tmp_path / "source", {"a": "later"})
    repo = started_from(tmp_path, f'[source]\nrepo = "../../source"\ncommit = "{first[:8]}"')
    assert (run_git(repo, "rev-list", "--all"), (repo / "a").read_text()) == (f"{first}\n", "early")
    assert "later" not in run_git(repo, "cat-file", "--batch-all-objects", "--batch")


@pytest.mark.parametrize(
    ("source", "files", "said"),
    [
        ('repo = "absent"', [], "is not a folder with files in it"),
        ("", ["repo/.git"], "is a repository, so .source. needs a `commit`"),
        ('repo = "."\ncommit = "abc"', [], "neither a git repository's top folder nor a URL"),
    ],
)
def test_a_source_that_gives_no_files_is_refused(tmp_path, source, files, said):
    with pytest.raises(InputError, match=said):
        started_from(tmp_path, f"[source]\n{source}", files)


def test_patches_that_leave_a_submodule_empty_are_refused(fixture, tmp_path):
    patch = FIRST_PATCH.replace("100644", "160000").replace(
        "+one", "+Subproject commit " + "1" * 40
    )
    (fixture.dir / "history/0001.patch").write_text(patch)
    with pytest.raises(InputError, match=r"patches cannot fill the submodule a\.txt"):
        materialize(fixture, tmp_path / "w")


def test_an_empty_start_is_never_silent(bench):
    folder = bench.root / "fixtures/one"
    (folder / "history").rename(folder / "files")
    (folder / "dirty.patch").rename(folder / "answer.txt")
    assert "empty repository, without answer.txt, files" in bench.run("true").fault
    shutil.rmtree(folder / "files")
    assert bench.run("true").fault is None
    assert "empty repository, without answer.txt" in bench.load().warnings[0]
    (folder / "fixture.toml").write_text("[source]\nempty = true")
    assert bench.load().warnings == []


def test_a_fixture_whose_source_is_misspelt_gives_a_warning(bench):
    (folder := bench.root / "fixtures/two").mkdir()
    (folder / "fixture.toml").write_text('[source]\npath = "../app"\ncommit = "v1"\n')
    [warning] = bench.load(suite=suite_toml(fixtures=None)).warnings
    assert warning.startswith(f"{folder}/fixture.toml: materialize() gives an empty repository;")


def test_a_plain_folder_whose_submodule_was_never_filled_is_refused(tmp_path):
    (tmp_path / "repo/lib").mkdir(parents=True)
    (tmp_path / "repo/.gitmodules").write_text('[submodule "lib"]\npath = lib\nurl = ../lib\n')
    (tmp_path / "fixture.toml").write_text('id = "one"')
    with pytest.raises(InputError, match=r"the submodule lib in .* has no files"):
        load_fixture(tmp_path)
    (tmp_path / "repo/lib/a.txt").write_text("")
    assert load_fixture(tmp_path).id == "one"
