"""Making instances from the commits that fixed bugs."""

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pytest_cefeval.agents import repos
from pytest_cefeval.agents.bundled.repo_tests import patches
from pytest_cefeval.agents.bundled.repo_tests.environment import set_up
from pytest_cefeval.agents.bundled.repo_tests.instances import Instance, read_instances
from pytest_cefeval.agents.bundled.repo_tests.junit import Outcomes
from pytest_cefeval.agents.bundled.repo_tests.testing import TEST_TIMEOUT_S, TestCopy
from pytest_cefeval.agents.git import run_git
from pytest_cefeval.agents.grader_commands import GraderCommands
from pytest_cefeval.agents.sandbox import Sandbox, sandbox_problem
from pytest_cefeval.agents.workspace import Workspace
from pytest_cefeval.config import Project
from pytest_cefeval.errors import CefError, Problems

_SHORT_ID = 10


class Unsuitable(CefError):
    """The commit cannot become an instance."""


def _is_for_tests(path: str) -> bool:
    kinds = (patches.is_test_file, patches.is_in_test_folder, patches.configures_tests)
    return any(is_kind(path) for is_kind in kinds)


@dataclass
class Miner:
    """Adds instances of the repository `source` to the file `output`."""

    project: Project
    source: str
    output: Path
    setup: str | None = None
    test: str | None = None

    def commits(self, names: Iterable[str]) -> list[str]:
        """The full ids of commits, and of those in ranges such as `v1..v2`, oldest first."""
        found, problems = [], Problems()
        for name in names:
            with problems.gather():
                start, is_range, end = name.partition("..")
                first = repos.resolve_commit(self.source, start)
                if is_range:
                    span = f"{first}..{repos.resolve_commit(self.source, end or 'HEAD')}"
                    found += self._git("rev-list", "--reverse", "--no-merges", span).split()
                else:
                    found.append(first)
        problems.raise_if_any()
        return list(dict.fromkeys(found))

    def known_ids(self) -> set[str]:
        """Those in the file already. Their lines stay as they are, since people edit them."""
        return set(read_instances(self.output)) if self.output.exists() else set()

    def instance_id(self, commit: str) -> str:
        """The repository's name and the start of the commit's id."""
        name = re.sub(r"\W+", "-", Path(self.source).name.removesuffix(".git")).strip("-")
        return f"{name or 'repo'}-{commit[:_SHORT_ID]}"

    def add(self, commit: str) -> Instance:
        """Runs the commit's tests without and with its fix, and writes the instance."""
        draft = self._draft(commit)
        before, _ = self._run_tests(draft, with_fix=False)
        after, tests = self._run_tests(draft, with_fix=True)
        passing = [test for test in tests if after.of(test) == "passed"]
        fixed = [test for test in passing if before.of(test) != "passed"]
        if not fixed:
            raise Unsuitable(f"none of its {len(tests)} tests fails before it and passes after it")
        kept = [test for test in passing if before.of(test) == "passed"]
        source = self.source
        if not repos.is_url(source):
            source = os.path.relpath(source, self.output.resolve().parent)
        lists = {"fail_to_pass": fixed, "pass_to_pass": kept}
        instance = draft.model_copy(update={"repo": source, **lists})
        self.output.parent.mkdir(parents=True, exist_ok=True)
        with self.output.open("a+", encoding="utf-8") as file:
            file.seek(0)
            file.write("\n" * (file.read()[-1:] not in ("", "\n")) + instance.line())
        return instance

    def _git(self, *args: str) -> str:
        return run_git(repos.local_copy(self.source), *args)

    def _draft(self, commit: str) -> Instance:
        """With both lists of tests empty."""
        parents = self._git("rev-list", "--parents", "-1", commit).split()[1:]
        if not parents:
            raise Unsuitable("it has no parent")
        diff = self._git("diff-tree", "-p", "--binary", "--no-renames", parents[0], commit)
        test_patch, patch = patches.split(
            os.fsencode(diff), repos.local_copy(self.source), _is_for_tests
        )
        if not (test_patch and patch):
            raise Unsuitable("it changes only tests" if test_patch else "it changes no test")
        return Instance.model_construct(
            instance_id=self.instance_id(commit),
            repo=self.source,
            base_commit=parents[0],
            problem_statement=self._git("log", "-1", "--format=%B", commit).strip() or "Fix it.",
            patch=os.fsdecode(patch),
            test_patch=os.fsdecode(test_patch),
            fail_to_pass=[],
            setup=self.setup,
            test=self.test,
        )

    def _run_tests(self, draft: Instance, *, with_fix: bool) -> tuple[Outcomes, list[str]]:
        """The outcomes and the tests' ids. In a sandbox, since that is where they must pass."""
        private = [self.project.root, repos.local_copy(self.source)]
        sandbox = None if sandbox_problem() else Sandbox.hiding(private)
        workspace = Workspace(self.project.config.scratch_namespace, "instances", keep_repos=False)
        with contextlib.closing(workspace):
            folder = workspace.new_folder()
            copy = TestCopy(draft, set_up(draft), folder / "work")
            if not (draft.test or copy.listed_files()):
                raise Unsuitable("it changes no file of tests")
            if with_fix:
                copy.apply_real_fix()
            with GraderCommands(folder, self.project.root).active(sandbox):
                report = copy.run(TEST_TIMEOUT_S)
            if with_fix and not any(result.outcome == "passed" for result in report.results):
                raise Unsuitable(f"no test passes with its fix; is --setup needed? {report.ending}")
            ids = dict.fromkeys(result.test_id(copy.repo) for result in report.results)
            return report.outcomes, list(ids)
