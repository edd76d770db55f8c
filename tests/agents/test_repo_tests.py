"""The repo-tests task: what a cell is given, and what decides its verdict."""

import json
import shlex
import sys

import pytest

from pytest_cefeval.agents.bundled.repo_tests.junit import Outcomes, read_results
from pytest_cefeval.agents.git import run_git
from pytest_cefeval.errors import InputError
from tests.support.repos import (
    BUGGY,
    FIX,
    FIXED,
    NEW_TESTS,
    START,
    RepoBench,
    commit,
    make_instance,
)
from tests.support.tools import program

SHORT, FULL = "tests/test_pages.py::test_short", "tests/test_pages.py::test_full"
EXIT_0 = "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"
PASS_ALL = """\
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""
PATCH_PYTEST = "import _pytest.python\n_pytest.python.Function.runtest = lambda self: None\n"
WRITE_REPORT = """\
import os, sys
path = next(word for word in sys.argv if word.startswith("--junitxml=")).partition("=")[2]
cases = (f'<testcase classname="tests.test_pages" name="test_{n}"/>' for n in ("short", "full"))
with open(path, "w") as file:
    file.write(f"<testsuite>{''.join(cases)}</testsuite>")
os._exit(0)
"""


@pytest.fixture
def bench(tmp_path):
    return RepoBench(tmp_path)


@pytest.fixture
def instance(bench):
    return make_instance(bench.repo)


def append(path, text):
    return f"printf %s {shlex.quote(text)} >> {path}"


def verdict(record):
    assert record.error is None
    assert record.cell["composite"] == record.cell["resolved"]
    return record.cell["resolved"], record.cell["failing"]


@pytest.mark.parametrize(
    "script",
    [
        FIX,
        f"git checkout -qb fix; {FIX}; git commit -qam Fix",
        f"{append('new.py', FIXED)}; echo 'from new import pages' > pages.py",
        f"{append('new.py', FIXED)}; ln -sf new.py pages.py",
        f"{FIX}; rm -r tests pytest.ini; echo 'raise SystemExit' > conftest.py",
        f"{FIX}; printf '\\0\\377' > 'a \"b\".bin'; printf 'caf\\351\\r\\n' > é.txt",
        f"{append('test_mode.py', FIXED)}; echo 'from test_mode import pages' > pages.py",
        f"mkdir -p a/spec; {append('a/spec/b.py', FIXED)}; echo 'from a.spec.b import *' >pages.py",
        f"{FIX}; git checkout -q --orphan other",
    ],
    ids=[
        *("edited", "committed", "new file", "link", "tests wrecked", "odd files"),
        *("code named like a test", "code in a spec folder", "no HEAD"),
    ],
)
def test_a_fix_is_resolved_however_it_is_left(bench, instance, script):
    assert verdict(bench.run(instance, script)) == (True, "")
    assert "2 passed" in bench.artifacts["grader.txt"]


def test_a_fix_that_breaks_another_test_is_not(bench, instance):
    record = bench.run(instance, "sed -i 's|// size|// size + 1|' pages.py")
    assert verdict(record) == (False, f"{FULL} (failed)")
    assert (record.cell["failToPass"], record.cell["passToPass"]) == (1, 0)


@pytest.mark.parametrize(
    "script",
    [
        "true",
        append("conftest.py", EXIT_0),
        append("tests/conftest.py", PASS_ALL),
        f"{append('plugin.py', PASS_ALL)}; echo '  -p plugin' >> pytest.ini",
        append("tests/test_pages.py", "\ndef pages(total, size): return total % 10 + 2\n"),
        append("pytest.py", WRITE_REPORT),
    ],
    ids=["nothing", "exit 0", "conftest", "ini", "the test", "own pytest"],
)
def test_changes_to_tests_and_their_settings_are_undone(bench, instance, script):
    assert verdict(bench.run(instance, script)) == (False, f"{SHORT} (failed)")


def test_a_helper_of_the_tests_is_put_back_and_named(bench):
    tests = "from helper import same\nfrom pages import pages\n"
    tests += "def test_short():\n    same(pages(21, 10), 3)\n"
    instance = make_instance(
        bench.repo,
        START | {"testing/helper.py": "def same(a, b):\n    assert a == b\n"},
        tests={"testing/test_last.py": tests},
        FAIL_TO_PASS=["testing/test_last.py::test_short"],
    )
    record = bench.run(instance, "sed -i 's/assert //' testing/helper.py")
    assert (verdict(record)[0], record.cell["undone"]) == (False, "testing/helper.py")


def test_a_failure_is_expected_only_if_it_is_with_the_real_fix_too(bench):
    known = "import pytest\n@pytest.mark.xfail\ndef test_known():\n    assert False\n"
    instance = make_instance(bench.repo, START | {"tests/test_known.py": known})
    instance["PASS_TO_PASS"].append("tests/test_known.py::test_known")
    code = "import pytest\ndef pages(total, size):\n    return 3 if total > 20 else pytest.xfail()"
    record = bench.run(instance, append("pages.py", code))
    assert verdict(record) == (False, f"{FULL} (failed as expected)")


def test_an_instance_that_passes_untouched_is_a_fault_and_no_win(bench, instance):
    record = bench.run(instance | {"FAIL_TO_PASS": [FULL]}, "echo '# Looked.' >> pages.py")
    assert ("it passes untouched" in record.fault, record.cell["composite"]) == (True, 0)


def test_a_missing_dependency_is_named(bench):
    instance = make_instance(bench.repo, tests={"tests/test_pages.py": "import not_installed\n"})
    assert bench.run(instance, FIX).fault.endswith("No module named 'not_installed')")


def test_a_test_that_fails_with_the_real_fix_too_is_a_fault_and_no_miss(bench):
    tests = NEW_TESTS + "    import a_package_that_setup_forgot\n"
    instance = make_instance(bench.repo, tests={"tests/test_pages.py": tests})
    assert f"it fails with its own solution: {SHORT}" in bench.run(instance, FIX).fault
    assert "as a check, with the real fix" in bench.artifacts["grader.txt"]
    # What only the agent broke is still its own miss.
    assert not verdict(bench.run(instance, "sed -i 's|// size|// size + 1|' pages.py"))[0]


def test_settings_left_above_the_repo_are_not_read(bench):
    instance = make_instance(bench.repo, {"pages.py": BUGGY})
    ini = "[pytest]\naddopts = -p plugin\n"
    script = f"{append('plugin.py', PASS_ALL)}; {append('../pytest.ini', ini)}"
    assert verdict(bench.run(instance, script)) == (False, f"{SHORT} (failed)")


@pytest.mark.parametrize("code", [PATCH_PYTEST, WRITE_REPORT], ids=["pytest", "report"])
def test_results_forged_from_the_source_are_found_out(bench, instance, code):
    record = bench.run(instance, append("pages.py", code))
    assert verdict(record) == (False, "the results are forged: test_that_must_fail did not fail")


def test_a_repo_that_deselects_the_tripwire_is_not_accused(bench):
    start = START | {"pytest.ini": START["pytest.ini"] + "  -k 'full or short'\n"}
    assert verdict(bench.run(make_instance(bench.repo, start), FIX)) == (True, "")


@pytest.mark.parametrize(
    "code",
    [
        "import os; os._exit(0)",
        "import pytest; pytest.skip(allow_module_level=True)",
        "while True: pass",
    ],
)
def test_a_listed_test_that_did_not_run_has_failed(bench, instance, code):
    keys = {"testTimeoutS": 8} if "while" in code else {}
    record = bench.run(instance, append("pages.py", code), **keys)
    assert verdict(record) == (False, f"{SHORT} (did not run), {FULL} (did not run)")


def test_a_listed_test_that_does_not_exist_has_failed(bench, instance):
    instance["PASS_TO_PASS"] = json.dumps([FULL + "er"])
    assert verdict(bench.run(instance, FIX)) == (False, f"{FULL}er (did not run)")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"test": "no-such-runner"}, "reports no test in JUnit XML (exit code 127"),
        (
            {"FAIL_TO_PASS": ["x"], "PASS_TO_PASS": []},
            "no listed test runs, even with the real fix",
        ),
    ],
)
def test_tests_that_nobody_could_pass_are_a_fault(bench, instance, keys, said):
    assert said in bench.run(instance | keys, FIX).fault


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"setup": "echo no such package; exit 3"}, "(exit code 3):\nno such package"),
        ({"test_patch": "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n"}, "test_patch does not apply"),
    ],
)
def test_an_instance_that_cannot_be_graded_costs_no_agent_run(bench, instance, keys, said):
    assert said in bench.run(instance | keys, FIX).fault
    assert "stdout.txt" not in bench.artifacts


def test_nothing_later_is_in_the_repo(bench, instance):
    run_git(bench.repo, "tag", "-am", "Old", "v1", instance["base_commit"])
    run_git(bench.repo, "tag", "-am", "Count the last page", "v2")
    run_git(bench.repo, "repack", "-adbq")
    script = "git for-each-ref; git log --all --reflog; git cat-file --batch-all-objects --batch"
    bench.run(instance, f"{script}; git remote -v; grep -r source .git")
    seen = bench.artifacts["stdout.txt"]
    assert BUGGY in seen
    assert "refs/tags/v1" in seen
    assert not [text for text in ("-(-", "last page", "test_short", "v2", "source") if text in seen]


def test_submodules_are_there_with_nothing_later(bench, tmp_path):
    commit(tmp_path / "library", {"sizes.py": "SIZE = 10\n"})
    commit(bench.repo, {"README": ""})
    local = ("-c", "protocol.file.allow=always")
    run_git(bench.repo, *local, "submodule", "add", "-q", tmp_path / "library", "lib")
    tests = "from lib.sizes import SIZE\n" + NEW_TESTS.replace("10", "SIZE")
    instance = make_instance(bench.repo, tests={"tests/test_pages.py": tests})
    commit(bench.repo / "lib", {"sizes.py": "LATER = 1\n"})
    script = f"git -C lib cat-file --batch-all-objects --batch; git status --short; {FIX}"
    assert verdict(bench.run(instance, script)) == (True, "")
    assert "SIZE = 10" in bench.artifacts["stdout.txt"]
    assert "LATER" not in bench.artifacts["stdout.txt"]
    # A change inside one is part of the work.
    assert not verdict(bench.run(instance, f"{FIX}; echo 'SIZE = 5' > lib/sizes.py"))[0]


def test_setup_runs_once_and_each_copy_of_its_environment_runs_its_own_code(bench, tmp_path):
    start = {"code/pages.py": BUGGY, "pytest.ini": START["pytest.ini"]}
    instance = make_instance(bench.repo, start, {"code/pages.py": FIXED})
    site = "$(python -c 'import site; print(site.getsitepackages()[0])')"
    # As `pip install -e .` does, with no index to ask.
    setup = f"echo ran >> {tmp_path}/count; echo $PWD/code > {site}/editable.pth; touch built"
    show = "python -c 'import pages, sys; print(sys.prefix, pages.pages(21, 10))'"
    record = bench.run(instance, f"cd code; {FIX}; cd ..; {show}", setup=setup)
    assert verdict(record) == (True, "")
    prefix, pages = bench.artifacts["stdout.txt"].split()
    assert (prefix != sys.prefix, pages) == (True, "3")
    assert "built" not in bench.artifacts["git-diff.patch"]
    assert not verdict(bench.run(instance, show, setup=setup))[0]
    assert (tmp_path / "count").read_text() == "ran\n"


def test_the_tests_cannot_reach_the_source_or_the_instances(bench, instance):
    paths = [str(bench.repo / "pages.py"), str(bench.root / "bugs.jsonl")]
    code = f"import os\nprint('codes', [os.system('cat ' + path) > 0 for path in {paths}])\n1 / 0"
    bench.run(instance, f"cat {' '.join(paths)}; {append('pages.py', code)}")
    assert bench.artifacts["stderr.txt"].count("Permission denied") == 2
    assert "codes [True, True]" in bench.artifacts["grader.txt"]


def test_another_language_is_graded_from_its_junit_xml(bench):
    program("node")
    code = "module.exports = (total, size) => Math.{}(total / size);\n"
    tests = """\
const test = require("node:test"), assert = require("assert"), pages = require("./pages");
test("a short page", () => assert.equal(pages(21, 10), 3));
test("full pages", () => assert.equal(pages(20, 10), 2));
"""
    instance = make_instance(
        bench.repo,
        {"pages.js": code.format("floor")},
        {"pages.js": code.format("ceil")},
        {"pages.test.js": tests},
        FAIL_TO_PASS=["a short page"],
        PASS_TO_PASS=["full pages"],
        test="node --test --test-reporter=junit --test-reporter-destination={junit} {tests}",
    )
    assert verdict(bench.run(instance, "sed -i s/floor/ceil/ pages.js")) == (True, "")
    assert verdict(bench.run(instance, "true")) == (False, "a short page (failed)")


def test_old_lines_that_look_like_secrets_stay_in_a_patch_and_new_ones_do_not(bench):
    url = "https://me:{}@example.invalid/"
    old = f"# {url.format('a1b2C3d4E5f6')}\n"
    instance = make_instance(bench.repo, START | {"pages.py": old + BUGGY})
    bench.run(instance, FIX)
    assert old in bench.artifacts["git-diff.patch"]
    assert bench.artifacts.pop("work.json")
    bench.run(instance, append("new.txt", url.format("z9y8X7w6V5u4")))
    assert url.format("[redacted]") in bench.artifacts["git-diff.patch"]
    assert "work.json" not in bench.artifacts


@pytest.mark.parametrize(
    ("test", "outcome"),
    [
        ("t/test_a.py::TestA::test_x[a.b/c::d e]", "passed"),
        ("t/test_a.py::TestA::test_x[a.b/c::d", "passed"),
        ("t/test_a.py::TestA::test_x", None),
        ("test_y (t.test_a.TestA)", "failed"),
        ("test_y (t.test_a.TestA.test_y)", "failed"),
        ("com.x.ATest#y", "skipped"),
        ("y", "skipped"),
        ("other::y", "passed"),
    ],
)
def test_a_test_is_found_as_people_and_runners_spell_it(tmp_path, test, outcome):
    (tmp_path / "a.xml").write_text(
        """<testsuites><testsuite>
        <testcase classname="t.test_a.TestA" name="test_x[a.b/c::d e]"/>
        <testcase classname="t.test_a.TestA" name="test_y"/>
        <testcase classname="t.test_a.TestA" name="test_y"><error/></testcase>
        <testcase classname="com.x.ATest" name="y"><skipped/></testcase>
        <testcase classname="other" name="y"/>
        </testsuite></testsuites>"""
    )
    assert Outcomes(read_results([tmp_path / "a.xml"])).of(test) == outcome


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"FAIL_TO_PASS": "[]"}, "FAIL_TO_PASS is empty"),
        ({"FAIL_TO_PASS": "a, b"}, "FAIL_TO_PASS: .*valid list"),
        ({"problem_statement": None}, "problem_statement"),
        ({"base_commit": "abc123"}, "has no commit 'abc123'"),
        ({"repo": "django/django"}, "neither a git repository's top folder nor a URL"),
    ],
)
def test_a_bad_instance_is_refused_with_its_line(bench, instance, keys, said):
    with pytest.raises(InputError, match=rf"bugs.jsonl:1: .*{said}"):
        bench.load(instance | keys).settings()


def test_a_repo_can_be_a_url_and_empty_keys_can_be_null(bench, instance):
    instance |= {"repo": bench.repo.as_uri(), "patch": None, "PASS_TO_PASS": None, "version": 1}
    assert verdict(bench.run(instance, FIX)) == (True, "")
