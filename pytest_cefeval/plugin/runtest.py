"""Starts the runs ahead of their items, and has each item wait for its run and report it."""

import functools
import inspect
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack
from typing import Any, cast

import pytest

from pytest_cefeval.commands.dataset_eval import DatasetEval, storable
from pytest_cefeval.commands.early_stop import EarlyStop
from pytest_cefeval.commands.session import Session
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import CefError
from pytest_cefeval.plugin.fixtures import (
    NO_VERDICT,
    STORED_TRACE,
    WHOLE_RECORD,
    BodyTarget,
    describe_failure,
)
from pytest_cefeval.plugin.internals import fixture_info, set_up_session_fixtures
from pytest_cefeval.plugin.maxfail import MaxFail
from pytest_cefeval.plugin.nodes import SPEC, EvalItem, Form, RunSpec, usage_error
from pytest_cefeval.plugin.progress import PROGRESS, LiveProgress
from pytest_cefeval.plugin.reporting import (
    annotate,
    awaits_assertions,
    raise_if_missed,
    route_printing,
)
from pytest_cefeval.plugin.xdist import Worker, exit_at_once
from pytest_cefeval.redaction import redact
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.results.traces import Trace
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.run import Run, current_run
from pytest_cefeval.runner.threads import resolve
from pytest_cefeval.scoring.score import ASSERTION_SCORER, Score
from pytest_cefeval.targets.protocol import Unavailable
from pytest_cefeval.text import printable

# The name under which `Running` is registered.
RUNNING = "cefeval-running"
_TIMER = pytest.StashKey[Any]()
# There only while the item's body runs.
_FAILED_SUBTESTS = pytest.StashKey[list[BaseException]]()


class _Refusal(pytest.exit.Exception):  # type: ignore[name-defined, misc]
    """Carries a usage error out of a test, where pytest lets only an exit through."""


class Running:
    """Lives in whichever process runs the tests: the only one, or each xdist worker."""

    def __init__(
        self,
        tests: pytest.Session,
        setting: Setting,
        experiment_ids: Mapping[Eval, str],
        chosen: Mapping[pytest.Item, RunSpec],
        widths: Mapping[str, int],
        announcement: list[str],
        early_stop: EarlyStop | None,
    ) -> None:
        self._tests = tests
        self._config = config = tests.config
        self._chosen = chosen
        self._widths = widths
        self.has_experiments = bool(experiment_ids)
        in_worker = hasattr(config, "workerinput")
        self.session = Session(
            setting,
            experiment_ids,
            self._on_over,
            early_stop=early_stop,
            in_worker=in_worker,
            on_third_interrupt=exit_at_once,
        )
        self._executor = self.session.executor
        self._worker = None
        self._progress = cast(LiveProgress, config.pluginmanager.get_plugin(PROGRESS))
        runs = len({(spec.eval, spec.run_id) for spec in chosen.values()})
        if in_worker:
            self._worker = Worker(tests, self.session, announcement, self.has_experiments, runs)
        else:
            self._progress.expect(runs)
            self._progress.rate_limited_calls = self.session.rate_limited_calls
        self._max_fail = MaxFail(config, self._executor.stop)
        self._unstarted: dict[tuple[str, bool], list[pytest.Item]] = defaultdict(list)
        self._lacking_fixtures: dict[pytest.Item, BaseException] = {}
        self._unreached = {item for item, spec in chosen.items() if spec.form is Form.ASSERTIONS}
        self._cleanups = ExitStack()
        self._routing = ExitStack()
        self._has_properties = bool(getattr(config.option, "xmlpath", None))
        self._shown: object = None
        self._keywords: Any = None
        config.add_cleanup(self._cleanups.close)
        config.add_cleanup(self.session.fingerprint.close)
        config.stash[WHOLE_RECORD] = self._whole_record
        config.stash[STORED_TRACE] = self._stored_trace
        for item, spec in chosen.items():
            self._unstarted[spec.group, spec.form is Form.BODY].append(item)
            if isinstance(item, EvalItem):
                item.evals.prepare = self._prepare
                item.evals.perform = self._test_plain
            else:
                test = self._test_body if spec.form is Form.BODY else self._test_assertions
                # Outside whatever pytest-asyncio or anyio do to call the body.
                item.runtest = functools.partial(test, item, item.runtest)  # type: ignore[method-assign]

    # Starting runs.

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        self._uncaptured = (sys.stdout, sys.stderr)
        try:
            if self._chosen:
                self.session.setting.opened.check_writable()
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

    def _start_group(self, item: pytest.Item) -> None:
        """The first item of a group starts the runs of them all."""
        spec, session = item.stash[SPEC], self.session
        is_body = spec.form is Form.BODY
        items = self._unstarted.pop((spec.group, is_body), None)
        if items is None:
            return
        if self._worker:
            self._worker.wait_for_ordinary_tests()
        if self._executor.stop_reason:
            return
        if not is_body:
            self._set_up_session_fixtures(item, items)
            self._routing.close()
            streams = {sys.stdout, sys.stderr, *self._uncaptured}
            route_printing(streams, self._cleanups.enter_context(self._routing))
        specs = [each.stash[SPEC] for each in items if each not in self._lacking_fixtures]
        wanted = [(each.eval, each.run_id) for each in specs if each.eval]
        if not session.recorders:
            self._cleanups.enter_context(session.signals.handled())
        self._max_fail.count_failed_tests(self._tests.testsfailed)
        try:
            for eval in dict.fromkeys(eval for eval, _ in wanted):
                if self._worker and eval in session.recorders:
                    session.recorders[eval].look_again()
                session.begin(eval)
                if self._worker:
                    self._worker.send_tallies()
        except CefError as error:
            raise _Refusal(printable(str(error))) from None
        session.start(wanted, None if is_body else self._widths.get(spec.group, 1))

    def _set_up_session_fixtures(self, current: pytest.Item, items: list[pytest.Item]) -> None:
        """Runs start before their own items are set up, and may need these."""
        errors: dict[object, BaseException | None] = {}
        for item in items:
            sharing = item.evals if isinstance(item, EvalItem) else id(fixture_info(item))
            if sharing not in errors:
                errors[sharing] = set_up_session_fixtures(current, item)
            if error := errors[sharing]:
                self._lacking_fixtures[item] = error

    def _on_over(self, run: Run) -> None:
        if run.record:
            self._max_fail.on_record(run.record)
        elif self._executor.stop_reason:
            return
        if self._worker:
            self._worker.send_run(run)
        else:
            self._progress.add(run.key, run.record, replayed=run.replayed)

    # Waiting for them, and reporting them.

    def _run_of(self, item: pytest.Item) -> Run | None:
        spec = item.stash[SPEC]
        return self.session.runs[spec.eval].get(spec.run_id) if spec.eval else None

    def _finished(self, item: pytest.Item) -> Run:
        """The item's run, once it has a record. Skips the item if it gets none."""
        self._start_group(item)
        run = self._run_of(item)
        if run is None:
            pytest.skip(f"not run: {self._executor.stop_reason or 'a fixture failed'}")
        self._executor.wait(run)
        if run.record is None:
            pytest.skip(f"not run: {run.not_run}")
        return run

    def _whole_record(self, item: pytest.Item) -> RunRecord:
        run = self._finished(item)
        return RunRecord.decode(self._executor.recorder_of(run).read_whole(run.key))

    def _stored_trace(self, item: pytest.Item) -> Trace:
        run = self._finished(item)
        return self._executor.recorder_of(run).traces.read(run.id)

    def _test_plain(self, item: pytest.Item) -> None:
        run = self._finished(item)
        raise_if_missed(item, run, self._executor.recorder_of(run))

    def _test_assertions(self, item: pytest.Item, body: Callable[[], None]) -> None:
        run = self._finished(item)
        recorder = self._executor.recorder_of(run)
        name = item.stash[SPEC].function
        raised = None
        if run.record and awaits_assertions(run.record, name):
            score, fault = Score(True, scorer=ASSERTION_SCORER, key=name), None
            outer = current_run.set(run)
            try:
                self._call_body(item, body)
            except NO_VERDICT:
                raise
            except Unavailable as error:
                fault = f"{name}: {storable(str(error))}"
            except (Exception, SystemExit, pytest.fail.Exception) as error:
                score.passed = False
                score.reason = storable(describe_failure(error, item))
                raised = error
            finally:
                current_run.reset(outer)
            run.record = recorder.amend(run.key, [] if fault else [score], fault)
        raise_if_missed(item, run, recorder, raised)

    def _test_body(self, item: pytest.Item, body: Callable[[], None]) -> None:
        target = cast(BodyTarget, cast(DatasetEval, item.stash[SPEC].eval).target)
        target.fixture = cast(Any, item).funcargs["cef_case"]
        target.body = functools.partial(self._call_body, item, body)
        target.raised = None
        try:
            run = self._finished(item)
        except pytest.skip.Exception:
            if target.raised is None:
                raise
            raise target.raised from None
        raise_if_missed(item, run, self._executor.recorder_of(run), target.raised)

    def _call_body(self, item: pytest.Item, body: Callable[[], None]) -> None:
        """A subtest's failure, which pytest swallows, fails the body too."""
        if _TIMER in item.stash:
            self._config.hook.pytest_timeout_set_timer(item=item, settings=item.stash[_TIMER])
        item.stash[_FAILED_SUBTESTS] = failures = list[BaseException]()
        try:
            body()
        finally:
            del item.stash[_FAILED_SUBTESTS]
        if failures:
            raise failures[0]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        """One line for a dataset, not one for each of its case files."""
        if isinstance(item, EvalItem) and item.evals is not self._shown and not self._worker:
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
        if _FAILED_SUBTESTS in item.stash:
            if report.failed and call.excinfo:
                item.stash[_FAILED_SUBTESTS].append(call.excinfo.value)
                vars(report)["cef_missed"] = True
        elif item in self._chosen and (run := self._run_of(item)):
            # pytest keeps all three reports of each item to the end.
            if report.keywords == self._keywords:
                report.keywords = self._keywords
            self._keywords = report.keywords
            annotate(report, item, run, with_properties=self._has_properties)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """Runs an async body that no other plugin has claimed."""
        body, values = pyfuncitem.obj, pyfuncitem.funcargs
        if pyfuncitem not in self._chosen or "anyio_backend" in values:
            return None
        if not inspect.iscoroutinefunction(body):
            return None
        resolve(body(**{name: values[name] for name in fixture_info(pyfuncitem).argnames}))
        return True

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: object) -> bool | None:
        """pytest-timeout times a test's body, not its wait for a run, which has its own limit."""
        if item not in self._chosen or item.stash.get(_TIMER, None) is settings:
            return None
        item.stash[_TIMER] = settings
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        """A test's body may warn with a key in the text."""
        if (safe := redact(text := str(warning_message.message))) != text:
            warning_message.message = safe

    # Stopping.

    def pytest_enter_pdb(self) -> None:
        self._routing.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        self._unreached.discard(item)
        if self.session.early_stop and item in self._chosen:
            self._stop_waiting_for(item, self.session.early_stop)
        if nextitem is None:  # session fixtures must outlive the last run
            if _TIMER in item.stash:
                self._config.hook.pytest_timeout_cancel_timer(item=item)
            self.session.settle()

    def _stop_waiting_for(self, item: pytest.Item, early_stop: EarlyStop) -> None:
        """A test whose fixture failed makes no run, and later runs must not wait for one."""
        run, spec = self._run_of(item), self._chosen[item]
        is_unmade = run is None or (run.inline and not run.is_over)
        if is_unmade and spec.eval and not self._executor.stop_reason:
            prefix = early_stop.prefixes[spec.eval]
            early_stop.add(prefix, spec.run_id, None)
            if self._worker:
                self._worker.send("run", prefix, tuple(spec.run_id), None)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if excinfo.type is KeyboardInterrupt:
            self._executor.interrupt()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if self._worker:
            self.session.settle(functools.partial(self._worker.send, "say"))
        else:
            self.session.settle(terminal.write_line if terminal else lambda _: None)
        self.session.signals.hold_off()
        for item in self._unreached:
            run, spec = self._run_of(item), self._chosen[item]
            if run and run.record and awaits_assertions(run.record, spec.function):
                self.session.unchecked[spec.eval] += 1
        if self._worker:
            self._worker.send_tallies(settled=True)
            self.session.close()
