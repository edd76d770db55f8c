"""Starts the runs ahead of their items, in whichever process runs the tests."""

import functools
import inspect
import sys
import threading
from collections import defaultdict
from collections.abc import Generator, Mapping
from contextlib import ExitStack
from typing import Any

import pytest

from pytest_cefeval.aio import resolve
from pytest_cefeval.commands.session import Execution
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import CefError
from pytest_cefeval.plugin import outcomes
from pytest_cefeval.plugin.fixtures import set_up_session_fixtures
from pytest_cefeval.plugin.link import WorkerLink
from pytest_cefeval.plugin.nodes import EvalItem
from pytest_cefeval.plugin.printing import route_printing
from pytest_cefeval.plugin.startup import spare_surviving_objects
from pytest_cefeval.plugin.work import WORK, Form, Work, most_misses, usage_error
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.run import Job
from pytest_cefeval.text import printable

_TIMER = pytest.StashKey[Any]()


class _Refusal(pytest.exit.Exception):  # type: ignore[name-defined, misc]
    """Carries a usage error out of a test, where pytest lets only an exit through."""


class Running:
    def __init__(
        self,
        session: pytest.Session,
        setting: Setting,
        experiment_ids: Mapping[Eval, str],
        chosen: Mapping[pytest.Item, Work],
        widths: Mapping[str, int],
        announcement: list[str],
    ) -> None:
        self._session, self._config = session, session.config
        self._chosen, self._widths = chosen, widths
        self.has_experiments = bool(experiment_ids)
        in_worker = hasattr(self._config, "workerinput")
        self.execution = Execution(setting, experiment_ids, self._on_over, in_worker=in_worker)
        self._link = WorkerLink(session, self, announcement) if in_worker else None
        self._unstarted: dict[tuple[str, bool], list[pytest.Item]] = defaultdict(list)
        self._lacking_fixtures: dict[pytest.Item, BaseException] = {}
        self._misses, self._misses_lock = 0, threading.Lock()
        self._most_misses = most_misses(self._config)
        self._unreached = {item for item, work in chosen.items() if work.form is Form.ASSERTIONS}
        self._cleanups, self._routing = ExitStack(), ExitStack()
        self._config.add_cleanup(self._cleanups.close)
        self._has_properties = bool(getattr(self._config.option, "xmlpath", None))
        self._shown: object = None
        self._keywords: Any = None
        run_plain, prepare = functools.partial(outcomes.run_plain, self), self._prepare
        for item, work in chosen.items():
            self._unstarted[work.group, work.form is Form.BODY].append(item)
            if isinstance(item, EvalItem):
                item.evals.prepare, item.evals.perform = prepare, run_plain
            else:
                run = outcomes.run_body if work.form is Form.BODY else outcomes.run_assertions
                # Outside whatever pytest-asyncio or anyio do to call the body.
                item.runtest = functools.partial(run, self, item, item.runtest)  # type: ignore[method-assign]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        self._uncaptured = (sys.stdout, sys.stderr)
        try:
            if self._chosen:
                self.execution.setting.opened.check_writable()
                spare_surviving_objects()
            return (yield)
        except CefError as error:
            raise usage_error(error) from None
        except _Refusal as refusal:
            raise pytest.UsageError(refusal.msg) from None

    def _prepare(self, item: pytest.Item) -> None:
        if not self._config.option.setuponly:
            self._start_group(item)
        if error := self._lacking_fixtures.get(item):
            raise error.with_traceback(None)

    def finished(self, item: pytest.Item) -> Job:
        """The item's job, once it has a record. Skips the item if it gets none."""
        self._start_group(item)
        job = self._job(item)
        if job is None:
            pytest.skip(f"not run: {self.execution.runner.stop_reason or 'a fixture failed'}")
        self.execution.runner.wait(job)
        if job.record is None:
            pytest.skip(f"not run: {job.not_run}")
        return job

    def _job(self, item: pytest.Item) -> Job | None:
        work = item.stash[WORK]
        return self.execution.jobs.get((work.subject, work.run_id)) if work.subject else None

    def _start_group(self, item: pytest.Item) -> None:
        work, execution = item.stash[WORK], self.execution
        items = self._unstarted.pop((work.group, work.form is Form.BODY), None)
        if items is None:
            return
        if self._link:
            self._link.wait_for_ordinary_tests()
        if execution.runner.stop_reason:
            return
        if work.form is not Form.BODY:
            self._lacking_fixtures |= set_up_session_fixtures(item, items)
            self._routing.close()
            streams = {sys.stdout, sys.stderr, *self._uncaptured}
            route_printing(streams, self._cleanups.enter_context(self._routing))
        works = [each.stash[WORK] for each in items if each not in self._lacking_fixtures]
        run_ids = [(each.subject, each.run_id) for each in works if each.subject]
        if not execution.recorders:
            self._cleanups.enter_context(execution.interrupts.handled())
        self._misses = max(self._misses, self._session.testsfailed)
        try:
            for subject in dict.fromkeys(subject for subject, _ in run_ids):
                if self._link and subject in execution.recorders:
                    execution.recorders[subject].look_again()
                execution.recorder(subject)
                if self._link:
                    self._link.send_tallies()
        except CefError as error:
            raise _Refusal(printable(str(error))) from None
        if work.form is Form.BODY:
            execution.keep_here([execution.job(*each) for each in run_ids])
        else:
            execution.start(run_ids, self._widths.get(work.group, 1))

    def _on_over(self, job: Job) -> None:
        """The runner is ahead of pytest, so -x must be honoured here to save any money."""
        most = self._most_misses
        if most and job.record and outcomes.as_seen_by(job.record).passed is False:
            with self._misses_lock:
                self._misses += 1
                if self._misses >= most:
                    self.execution.runner.stop(f"stopped after {self._misses} missed")
                if self._link:
                    self._link.send("miss")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        """One line for a dataset, not one for each of its case files."""
        if isinstance(item, EvalItem) and item.evals is not self._shown and not self._link:
            self._shown = item.evals
            terminal = self._config.pluginmanager.get_plugin("terminalreporter")
            if terminal and self._config.get_verbosity(pytest.Config.VERBOSITY_TEST_CASES) == 0:
                terminal.showfspath = False
                terminal.write_fspath_result(item.evals.nodeid, "")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if outcomes.FAILED_SUBTESTS in item.stash:
            if report.failed and call.excinfo:
                item.stash[outcomes.FAILED_SUBTESTS].append(call.excinfo.value)
                vars(report)["cef_missed"] = True
        elif item in self._chosen and (job := self._job(item)):
            # pytest keeps all three reports of each item to the end.
            if report.keywords == self._keywords:
                report.keywords = self._keywords
            self._keywords = report.keywords
            outcomes.annotate(report, item, job, with_properties=self._has_properties)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """Runs an async body that no other plugin has claimed."""
        body, values = pyfuncitem.obj, pyfuncitem.funcargs
        if pyfuncitem not in self._chosen or "anyio_backend" in values:
            return None
        if not inspect.iscoroutinefunction(body):
            return None
        resolve(body(**{name: values[name] for name in pyfuncitem._fixtureinfo.argnames}))
        return True

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: object) -> bool | None:
        """pytest-timeout times a test's body, not its wait for a run, which has its own limit."""
        if item not in self._chosen or item.stash.get(_TIMER, None) is settings:
            return None
        item.stash[_TIMER] = settings
        return True

    def start_timer(self, item: pytest.Item) -> None:
        if _TIMER in item.stash:
            self._config.hook.pytest_timeout_set_timer(item=item, settings=item.stash[_TIMER])

    def pytest_enter_pdb(self) -> None:
        self._routing.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        self._unreached.discard(item)
        if nextitem is None:  # session fixtures must outlive the last run
            if _TIMER in item.stash:
                self._config.hook.pytest_timeout_cancel_timer(item=item)
            self.execution.settle()

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if excinfo.type is KeyboardInterrupt:
            self.execution.runner.interrupt()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if self._link:
            self.execution.settle(functools.partial(self._link.send, "say"))
        else:
            self.execution.settle(terminal.write_line if terminal else lambda _: None)
        self.execution.interrupts.hold_off()
        for item in self._unreached:
            job, work = self._job(item), self._chosen[item]
            if job and job.record and outcomes.awaits_assertions(job.record, work.function):
                self.execution.unchecked[work.subject] += 1
        if self._link:
            self._link.send_tallies(settled=True)
            self.execution.close()
