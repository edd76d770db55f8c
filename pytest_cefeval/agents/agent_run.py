"""One start of a contestant's agent in a prepared folder, and what came of it."""

import contextlib
import os
import re
import signal
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path

from pytest_cefeval.agents.adapters.base import BuiltInAgent, Job, Report, Usage, last_words
from pytest_cefeval.agents.cell_folder import CellFolder, Wrecked
from pytest_cefeval.agents.git import NEUTRAL_CONFIG, isolated
from pytest_cefeval.agents.home import Home
from pytest_cefeval.agents.processes import Finished, ProcessError, Supervisor
from pytest_cefeval.agents.rows import Try
from pytest_cefeval.agents.sandbox import Sandbox
from pytest_cefeval.agents.suite import Cell
from pytest_cefeval.redaction import without_secrets
from pytest_cefeval.results.artifacts import DIFF

_MAY_BE_THE_SANDBOX = re.compile(r"Permission denied|EACCES|No module named|Cannot find module")
_SANDBOX_HINT = (
    "\nIf the sandbox kept it from a path that it needs, "
    "add that to `readable` or `writable` under [tool.cefeval.agents.{}]"
)


class AgentRun:
    """Fills in `outcome` as it goes, so that what was spent is known however it ends."""

    def __init__(self, cell: Cell, folder: CellFolder, outcome: Try, timeout_s: float) -> None:
        self._cell = cell
        self._agent = cell.contestant.agent
        self._folder = folder
        self._outcome = outcome
        self._timeout_s = timeout_s
        # Outside the repo, for the agent's own files.
        self._state = folder.folder / "agent"

    def run(self, supervisor: Supervisor, cancelled: threading.Event) -> None:
        """Runs the agent, then reads what it left in the repo."""
        outcome = self._outcome
        try:
            with self._folder.holding(self._cell.contestant.files), self._job() as (job, sandbox):
                self._run_agent(job, sandbox, supervisor, cancelled)
        except Wrecked as error:
            outcome.fail(str(error), is_fault=False)
            return
        if outcome.stopped:
            return
        state = self._folder.read_state(supervisor)
        outcome.commits = state.commits
        outcome.keep(state.texts)
        if state.diff is not None:
            outcome.artifacts[DIFF] = self._folder.storable_diff()

    @contextlib.contextmanager
    def _job(self) -> Iterator[tuple[Job, Sandbox | None]]:
        contestant, prepared = self._cell.contestant, self._folder.prepared
        home = self._folder.new_home(self._state)
        # Its own copy, so that `git config --global` reaches neither the user nor the grader.
        (self._state / "gitconfig").write_text(NEUTRAL_CONFIG)
        allowed = without_secrets(os.environ, self._agent.config.pass_env)
        users = isolated(allowed, self._state / "gitconfig")
        users.pop("OLDPWD", None)
        users |= {"PWD": str(prepared.repo), **prepared.env, **contestant.env}
        moving = self._agent.moved_in(home, users)
        with moving if self._agent.has_own_home() else contextlib.nullcontext(users) as environment:
            job = Job(
                model=contestant.model,
                thinking=contestant.thinking,
                prompt=self._cell.prompt,
                timeout_s=self._timeout_s,
                repo=prepared.repo,
                state=self._state,
                environment=environment,
            )
            job.prompt_file.write_text(job.prompt, encoding="utf-8")
            try:
                yield job, self._sandbox(home)
            finally:
                home.keep_logins()

    def _sandbox(self, home: Home) -> Sandbox | None:
        if (sandbox := self._folder.sandbox) is None:
            return None
        programs: list[Path] = []
        for file in self._agent.named_files():
            programs += sandbox.installation(file)
        writable = [self._folder.workdir, self._state, *home.writable]
        return sandbox.allowing("read", [*programs, *home.readable]).allowing("write", writable)

    def _run_agent(
        self, job: Job, sandbox: Sandbox | None, supervisor: Supervisor, cancelled: threading.Event
    ) -> None:
        outcome, launch = self._outcome, self._agent.launch(job)
        outcome.usage = Usage()
        finished = supervisor.run(
            launch.argv,
            job.repo,
            {**job.environment, **launch.environment},
            job.timeout_s,
            stdin=job.prompt_file if launch.prompt_on_stdin else None,
            cancelled=cancelled,
            sandbox=sandbox,
        )
        outcome.stopped = finished.ending == "stopped"
        outcome.wall_s = finished.wall_s
        outcome.keep({"stdout.txt": finished.stdout, "stderr.txt": finished.stderr})
        report = self._agent.read(job, finished)
        outcome.usage = report.usage
        self._read_transcript(job)
        if finished.survivors:
            raise ProcessError(f"the agent's processes {finished.survivors} could not be ended")
        outcome.transient = report.transient and not outcome.stopped
        outcome.error = _failure(finished, report, job.timeout_s)
        if sandbox and outcome.error and _MAY_BE_THE_SANDBOX.search(outcome.error):
            outcome.error += _SANDBOX_HINT.format(self._agent.name)
        gave_up = finished.ending == "exited" and outcome.error is not None
        outcome.is_fault = (
            report.is_fault or outcome.transient or (gave_up and self._had_no_reply())
        )
        if finished.ending == "timeout" or report.out_of_time:
            outcome.status = "timeout"
        elif outcome.error is None:
            outcome.status = "ok"

    def _had_no_reply(self) -> bool:
        """Then it did not start or found no model, which says nothing of the model."""
        usage, calls = self._outcome.usage or Usage(), self._outcome.calls
        replied = any(usage.tokens or ()) or any(call.answered for call in calls)
        return isinstance(self._agent, BuiltInAgent) and not replied

    def _read_transcript(self, job: Job) -> None:
        try:
            self._outcome.calls = self._agent.transcript(job)
        except (LookupError, TypeError, ValueError, AttributeError):
            # A newer version of the program may log in another way. Its work still counts.
            self._outcome.keep({"transcript-error.txt": traceback.format_exc()})
        for call in self._outcome.calls:
            call.provider = self._cell.contestant.provider


def _failure(finished: Finished, report: Report, timeout_s: float) -> str | None:
    if finished.ending == "stopped":
        return "cut short when the run was stopped"
    if finished.ending == "timeout":
        cause = f": {report.error}" if report.transient else ""
        return f"timed out after {timeout_s:g} s{cause}"
    if finished.code == 0:
        return report.error
    ending = f"exited with code {finished.code}"
    if finished.code < 0:
        ending = f"was killed by signal {-finished.code} ({signal.strsignal(-finished.code)})"
    said = report.error or last_words(finished)
    return f"the agent {ending}: {said}" if said else f"the agent {ending}"
