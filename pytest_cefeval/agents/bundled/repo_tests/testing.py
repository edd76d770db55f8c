"""Running an instance's tests on a fresh copy, to which only the fix is carried over."""

import functools
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_cefeval.agents.bundled.repo_tests import patches
from pytest_cefeval.agents.bundled.repo_tests.environment import Environment
from pytest_cefeval.agents.bundled.repo_tests.instances import Instance
from pytest_cefeval.agents.bundled.repo_tests.junit import Outcome, Outcomes, Result, read_results
from pytest_cefeval.agents.changes import changed, stamps
from pytest_cefeval.agents.git import GitError
from pytest_cefeval.agents.home import is_own_file
from pytest_cefeval.agents.processes import run_contained
from pytest_cefeval.errors import CefError
from pytest_cefeval.redaction import without_secrets

TEST_TIMEOUT_S = 600
DEFAULT_COMMAND = (
    "python -m pytest --junitxml={junit} --junit-prefix= --rootdir=. "
    "--continue-on-collection-errors --maxfail=0 {tests}"
)
# The agent's code runs in pytest's process, where it could make every test pass: this one too.
TRIPWIRE = "test_that_must_fail"
_TRIPWIRE_CODE = f"""

def {TRIPWIRE}():
    raise AssertionError("added by cefeval, to see that failures get reported")
"""
_PLACEHOLDER = re.compile(r"\{(junit|tests)\}")
_SHOWN_CHARACTERS = 600


@dataclass(frozen=True)
class Report:
    """What one run of the tests showed."""

    results: list[Result]
    # How the command ended, or why it did not start.
    ending: str
    # Whether the TRIPWIRE test was added, and how it went. It is not among the results.
    has_tripwire: bool
    tripwire: Outcome | None

    @functools.cached_property
    def outcomes(self) -> Outcomes:
        """The results, by the tests' names."""
        return Outcomes(self.results)


def apply_tests(instance: Instance, repo: Path, *options: str) -> None:
    """Applies `test_patch`, with options for `git apply`."""
    try:
        patches.apply(patches.as_bytes(instance.test_patch), repo, *options)
    except GitError as error:
        raise CefError(f"test_patch does not apply to base_commit: {error}") from None


class TestCopy:
    """A copy of the repo as it was set up, with the instance's `test_patch` applied."""

    def __init__(self, instance: Instance, environment: Environment, folder: Path) -> None:
        self._instance = instance
        self._environment = environment
        self._folder = folder
        self.repo = environment.copy_to(folder)
        apply_tests(instance, self.repo)
        self._patched_tests = patches.paths_in(patches.as_bytes(instance.test_patch), self.repo)

    def listed_files(self) -> list[str]:
        """The files that hold the listed tests, or else the tests that `test_patch` changes."""
        named = dict.fromkeys(test.partition("::")[0] for test in self._instance.tests)
        patched = filter(patches.is_test_file, self._patched_tests)
        return self._existing([*named]) or self._existing([*patched])

    def _existing(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if os.path.isfile(self.repo / name)]

    def apply_real_fix(self) -> None:
        """Without what configures the tests, which no agent could change either."""
        patch = patches.as_bytes(self._instance.patch)
        settings = filter(patches.configures_tests, patches.paths_in(patch, self.repo))
        try:
            patches.apply(patch, self.repo, *(f"--exclude={path}" for path in settings))
        except GitError as error:
            raise CefError(f"patch does not apply to base_commit: {error}") from None

    def carry_over(self, diff: bytes) -> list[str]:
        """Applies `diff`, less the tests and whatever configures them. Returns those paths."""
        real_fix = set(patches.paths_in(patches.as_bytes(self._instance.patch), self.repo))
        in_command = map(os.path.normpath, re.split(r"""[\s"'=;&|]+""", self._instance.test or ""))
        named = {*self._patched_tests, *self.listed_files(), *in_command}

        def is_left_out(path: str) -> bool:
            if patches.configures_tests(path):
                return True
            # Our own command runs only the listed files, so there a new one can only be code.
            may_run = self._instance.test is not None or os.path.lexists(self.repo / path)
            # Where the real fix is made is code, whatever its name suggests.
            return path not in real_fix and (
                path in named
                or patches.is_in_test_folder(path)
                or (may_run and patches.is_test_file(path))
                or patches.shadows_the_runner(path, self.repo)
            )

        left_out, fix = patches.split(diff, self.repo, is_left_out)
        patches.apply(fix, self.repo)
        return patches.paths_in(left_out, self.repo)

    def run(self, timeout_s: float, label: str = "sh") -> Report:
        """Reads `{junit}`, or else every XML file that the command writes in the repo.

        `label` is the shell's `$0`, which tells runs apart in the grader's output.
        """
        junit = self._folder / "junit.xml"
        files = self.listed_files()
        if self._instance.test is None:
            files = [name for name in files if name.endswith(".py")]
        has_tripwire = self._add_tripwire(files)
        words = {"junit": [str(junit)], "tests": files}
        template = self._instance.test or DEFAULT_COMMAND
        command = _PLACEHOLDER.sub(lambda found: shlex.join(words[found[1]]), template)
        before = stamps(self.repo) if "{junit}" not in template else None
        variables = self._variables(junit if before is not None else None)
        done = run_contained(
            ["sh", "-c", command, label],
            self.repo,
            timeout_s,
            env=variables,
            readable=[self._environment.folder],
        )
        reports = [junit]
        if junit.is_dir():
            reports = sorted(junit.rglob("*.xml"))
        elif before is not None and not junit.exists():
            written = changed(before, stamps(self.repo))
            reports = [self.repo / name for name in written if name.endswith(".xml")]
        results = read_results(filter(is_own_file, reports))
        errors = (result.error for result in results if result.error)
        said = next(errors, done.stderr.strip() or done.stdout.strip())[-_SHOWN_CHARACTERS:]
        own = [result for result in results if result.name != TRIPWIRE]
        return Report(own, f"{done.outcome}: {said}", has_tripwire, Outcomes(results).of(TRIPWIRE))

    def _add_tripwire(self, files: Sequence[str]) -> bool:
        """Only for our own command: another might stop at the first failure."""
        paths = [self.repo / name for name in files if patches.is_test_file(name)]
        if self._instance.test or not (paths := list(filter(is_own_file, paths))):
            return False
        with paths[-1].open("a") as file:
            file.write(_TRIPWIRE_CODE)
        return True

    def _variables(self, junit: Path | None) -> dict[str, str]:
        ours = without_secrets(os.environ)
        kept = {name: ours[name] for name in ours if not name.startswith(("PYTEST_", "PYTHONPATH"))}
        variables = kept | self._environment.variables(self._folder) | {"PWD": str(self.repo)}
        variables.pop("OLDPWD", None)
        if junit:
            # So that a plain `pytest` writes a report too.
            variables["PYTEST_ADDOPTS"] += " " + shlex.quote(f"--junitxml={junit}")
        return variables
