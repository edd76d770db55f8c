"""The task itself: a suite's instances as fixtures, and the verdict of their tests."""

import functools
import hashlib
import tempfile
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from pytest_cefeval.agents import repos
from pytest_cefeval.agents.bundled.repo_tests import patches
from pytest_cefeval.agents.bundled.repo_tests.environment import set_up
from pytest_cefeval.agents.bundled.repo_tests.instances import Instance, read_instances
from pytest_cefeval.agents.bundled.repo_tests.junit import Outcomes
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
    metric_names = ("resolved", "failToPass", "passToPass", "failing")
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
        self._controls: dict[str, Report] = {}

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
        instance = self._instances[fixture.id]
        copy = self._copy(instance, prepared)
        try:
            copy.carry_over(prepared.diff)
        except GitError as error:
            return _unresolved(instance, f"the diff is unusable: {error}")
        report = copy.run(self._table.test_timeout_s)
        outcomes = Outcomes(report.results)
        if not any(map(outcomes.of, instance.tests)):
            self._check_that_tests_can_run(instance, prepared)
        metrics = _metrics(instance, outcomes)
        if metrics["resolved"] and self._is_forged(report, instance, prepared):
            return _unresolved(instance, f"the results are forged: {TRIPWIRE} did not fail")
        return metrics

    def _is_forged(self, report: Report, instance: Instance, prepared: PreparedRun) -> bool:
        """The repo's own settings may skip the tripwire, but then they do for the real fix too."""
        if not report.has_tripwire or report.tripwire == "failed":
            return False
        return report.tripwire == "passed" or self._control(instance, prepared).tripwire == "failed"

    def _copy(self, instance: Instance, prepared: PreparedRun) -> TestCopy:
        """Beside the workdir, not in it: test runners read settings in the folders above."""
        folder = Path(tempfile.mkdtemp(prefix="tests-", dir=prepared.repo.parents[1]))
        return TestCopy(instance, set_up(instance), folder)

    def _control(self, instance: Instance, prepared: PreparedRun) -> Report:
        """How the tests go with the real fix."""
        if instance.instance_id not in self._controls:
            copy = self._copy(instance, prepared)
            patches.apply(patches.as_bytes(instance.patch), copy.repo)
            self._controls[instance.instance_id] = copy.run(self._table.test_timeout_s)
        return self._controls[instance.instance_id]

    def _check_that_tests_can_run(self, instance: Instance, prepared: PreparedRun) -> None:
        """If the real fix gets no listed test to run either, the agent is not to blame."""
        control = self._control(instance, prepared)
        if not control.results:
            raise CefError(f"the test command reports no test in JUnit XML ({control.ending})")
        if instance.patch and not any(map(Outcomes(control.results).of, instance.tests)):
            raise CefError(f"no listed test runs, even with the real fix ({control.ending})")


@functools.cache
def _commit(source: str, name: str) -> str:
    """A full id from a URL is taken on trust, so that nothing is fetched before it is needed."""
    return name if repos.is_url(source) and len(name) == 40 else repos.resolve_commit(source, name)


def _unresolved(instance: Instance, reason: str) -> Metrics:
    return _metrics(instance, Outcomes([])) | {"failing": reason}


def _metrics(instance: Instance, outcomes: Outcomes) -> dict[str, float | bool | str]:
    unfixed = [test for test in instance.fail_to_pass if outcomes.of(test) != "passed"]
    harmless = ("passed", "failed as expected")
    broken = [test for test in instance.pass_to_pass if outcomes.of(test) not in harmless]
    failing = (f"{test} ({outcomes.of(test) or 'did not run'})" for test in (*unfixed, *broken))
    return {
        "resolved": not (unfixed or broken),
        "failToPass": 1 - len(unfixed) / len(instance.fail_to_pass),
        "passToPass": 1 - len(broken) / max(len(instance.pass_to_pass), 1),
        "failing": some_of(failing, 20),
    }
