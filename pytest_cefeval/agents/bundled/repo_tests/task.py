"""The task itself: a suite's instances as fixtures, and the verdict of their tests."""

import functools
import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from pytest_cefeval.agents import repos
from pytest_cefeval.agents.bundled.repo_tests import patches
from pytest_cefeval.agents.bundled.repo_tests.environment import set_up
from pytest_cefeval.agents.bundled.repo_tests.instances import Instance, read_instances
from pytest_cefeval.agents.bundled.repo_tests.testing import (
    TEST_TIMEOUT_S,
    TRIPWIRE,
    Report,
    TestCopy,
    apply_tests,
)
from pytest_cefeval.agents.fixtures import CamelTable
from pytest_cefeval.agents.git import GitError
from pytest_cefeval.agents.tasks import Fixture, Metrics, PreparedRun
from pytest_cefeval.errors import CefError, InputError
from pytest_cefeval.names import some_of
from pytest_cefeval.tomlfile import TomlFile

_PROMPT = """\
Solve this problem in the repository in the current folder.

{}

Tests that you have not seen will check your change. Whatever you change in tests or in their \
configuration is undone first. You need not commit."""
_Seconds = Annotated[float, Field(gt=0, lt=1e9)]
# How an instance's tests go with no agent: with the real fix (True), or untouched (False).
_Control = Callable[[bool], Report]
_MOST_NAMED = 20


class Table(CamelTable):
    """The keys that this task adds to a suite file."""

    instances: str
    setup: str | None = None
    test: str | None = None
    timeout_s: _Seconds = 1800
    test_timeout_s: _Seconds = TEST_TIMEOUT_S


class _OwnKeys(Table):
    model_config = ConfigDict(extra="ignore")


def load(file: TomlFile) -> "RepoTests":
    """The task for one suite file."""
    table = file.parse(_OwnKeys)
    return RepoTests(table, (file.path.parent / table.instances).resolve())


class RepoTests:
    """Each instance is a fixture. It is resolved if all of its listed tests pass."""

    name = "repo-tests"
    metric_names = ("resolved", "failToPass", "passToPass", "failing", "undone")
    weights = {"resolved": 1.0}
    graded_by_diff = True

    def __init__(self, table: Table, path: Path) -> None:
        self._table = table
        self._path = path
        self._places: dict[str, str] = {}
        self._instances: dict[str, Instance] = {}
        for name, (place, instance) in read_instances(path).items():
            commands = {"setup": instance.setup or table.setup, "test": instance.test or table.test}
            self._instances[name] = instance.model_copy(update=commands)
            self._places[name] = place
        if not self._instances:
            raise InputError(f"{path}: holds no instance; `cefeval instances` makes them")
        self._controls: dict[tuple[str, bool], Report] = {}

    def fixtures(self) -> list[Fixture]:
        return [
            Fixture(name, self._path, instance.problem_statement, timeout_s=self._table.timeout_s)
            for name, instance in self._instances.items()
        ]

    def prompt(self, fixture: Fixture) -> str:
        return _PROMPT.format(fixture.description.strip())

    def digest(self, fixture: Fixture) -> str:
        """Covers what decides the verdict, and not where the repository is kept."""
        instance = self._instances[fixture.id]
        try:
            commit = _commit(instance.repo, instance.base_commit)
        except InputError as error:
            raise InputError(f"{self._places[fixture.id]}: {error}") from None
        tests = (instance.test_patch, instance.fail_to_pass, instance.pass_to_pass)
        content = ascii((commit, tests, instance.setup, instance.test))
        return hashlib.sha256(content.encode()).hexdigest()

    def private_paths(self, fixture: Fixture) -> list[Path]:
        return [repos.local_copy(self._instances[fixture.id].repo)]

    def prepare(self, fixture: Fixture, workdir: Path) -> PreparedRun:
        instance = self._instances[fixture.id]
        environment = set_up(instance)
        repo = environment.copy_to(workdir)
        apply_tests(instance, repo, "--check")  # Before the agent is paid.
        variables = environment.variables(workdir)
        return PreparedRun(repo, environment.base_tip, variables, [Path(environment.folder)])

    def solve(self, fixture: Fixture, prepared: PreparedRun) -> None:
        """Does what a perfect agent would, for `validate --oracle`."""
        if not (patch := self._instances[fixture.id].patch):
            raise CefError("it has no patch")
        patches.apply(patches.as_bytes(patch), prepared.repo)

    def grade(self, fixture: Fixture, prepared: PreparedRun) -> Metrics:
        """A verdict stands only if the instance can tell a fix from none."""
        instance = self._instances[fixture.id]
        copy = self._copy(instance, prepared)
        try:
            undone = {"undone": some_of(copy.carry_over(prepared.diff), _MOST_NAMED)}
        except GitError as error:
            return _unresolved(f"the diff is unusable: {error}")
        report = copy.run(self._table.test_timeout_s, "with the change")
        control = functools.partial(self._control, instance, prepared)
        failing = _failing(instance, report, control)
        if failing:
            _check_that_it_can_be_solved(instance, report, failing, control)
        elif _is_forged(report, control):
            return _unresolved(f"the results are forged: {TRIPWIRE} did not fail") | undone
        elif all(control(False).outcomes.of(test) == "passed" for test in instance.fail_to_pass):
            raise CefError("it passes untouched: no test of FAIL_TO_PASS needs a fix")
        return _metrics(instance, report, failing) | undone

    def _copy(self, instance: Instance, prepared: PreparedRun) -> TestCopy:
        """Beside the workdir, not in it: test runners read settings in the folders above."""
        folder = Path(tempfile.mkdtemp(prefix="tests-", dir=prepared.repo.parents[1]))
        return TestCopy(instance, set_up(instance), folder)

    def _control(self, instance: Instance, prepared: PreparedRun, with_fix: bool) -> Report:
        """Run when a cell first needs it. With no `patch`, the two are the same."""
        key = instance.instance_id, with_fix and bool(instance.patch)
        if key not in self._controls:
            copy = self._copy(instance, prepared)
            if key[1]:
                copy.apply_real_fix()
            label = "as a check, with the real fix" if key[1] else "as a check, untouched"
            self._controls[key] = copy.run(self._table.test_timeout_s, label)
        return self._controls[key]


@functools.cache
def _commit(source: str, name: str) -> str:
    """A full id from a URL is taken on trust, so that nothing is fetched before it is needed."""
    return name if repos.is_url(source) and len(name) == 40 else repos.resolve_commit(source, name)


def _failing(instance: Instance, report: Report, control: _Control) -> list[str]:
    def still_holds(test: str) -> bool:
        # The agent's code can call pytest.xfail() too.
        if (outcome := report.outcomes.of(test)) == "failed as expected":
            return control(True).outcomes.of(test) == outcome
        return outcome == "passed"

    unfixed = [test for test in instance.fail_to_pass if report.outcomes.of(test) != "passed"]
    return unfixed + [test for test in instance.pass_to_pass if not still_holds(test)]


def _is_forged(report: Report, control: _Control) -> bool:
    """The repo's own settings may skip the tripwire, but then they do for the real fix too."""
    if not report.has_tripwire or report.tripwire == "failed":
        return False
    return report.tripwire == "passed" or control(True).tripwire == "failed"


def _check_that_it_can_be_solved(
    instance: Instance, report: Report, failing: list[str], control: _Control
) -> None:
    """The agent is not to blame for what goes just as wrong with the real fix."""
    if not report.results and not control(True).results:
        raise CefError(f"the test command reports no test in JUnit XML ({control(True).ending})")
    if not instance.patch:
        return
    real = control(True)
    if not any(report.outcomes.of(test) or real.outcomes.of(test) for test in instance.tests):
        raise CefError(f"no listed test runs, even with the real fix ({real.ending})")
    if all(real.outcomes.of(test) == "failed" for test in failing):
        raise CefError(f"it fails with its own solution: {some_of(failing)}")


def _unresolved(reason: str) -> dict[str, float | bool | str]:
    return {
        "resolved": False,
        "failToPass": 0.0,
        "passToPass": 0.0,
        "failing": reason,
        "undone": "",
    }


def _metrics(
    instance: Instance, report: Report, failing: list[str]
) -> dict[str, float | bool | str]:
    def share_passed(tests: list[str]) -> float:
        return 1 - len(set(tests).intersection(failing)) / max(len(set(tests)), 1)

    named = (f"{test} ({report.outcomes.of(test) or 'did not run'})" for test in failing)
    return {
        "resolved": not failing,
        "failToPass": share_passed(instance.fail_to_pass),
        "passToPass": share_passed(instance.pass_to_pass),
        "failing": some_of(named, _MOST_NAMED),
    }
