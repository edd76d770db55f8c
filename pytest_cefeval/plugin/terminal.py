"""Results out: the statuses of runs, the summary, the exit code and the local copies."""

import os
import shlex
from pathlib import Path
from typing import Any

import pytest

from pytest_cefeval.commands.conclude import Conclusion, conclude_session, conclude_workers
from pytest_cefeval.commands.publish import experiments_json, session_markdown, write_copies
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import CefError
from pytest_cefeval.plugin.arguments import QUIET, host_of
from pytest_cefeval.plugin.internals import (
    add_junit_property,
    drop_junit_cases_begun_by,
    print_report,
)
from pytest_cefeval.plugin.nodes import SPEC
from pytest_cefeval.plugin.runtest import RUNNING, Running
from pytest_cefeval.plugin.xdist import Controller, Expected
from pytest_cefeval.redaction import redact
from pytest_cefeval.reports.markdown import add_to_step_summary
from pytest_cefeval.reports.terminal import Line
from pytest_cefeval.reports.wording import alerts_of_several
from pytest_cefeval.targets.workflow import public_form
from pytest_cefeval.text import printable

_MISSES_SHOWN_WITH_OUTPUT = 3
_MARKUP = {"good": "green", "bad": "red", "warn": "yellow", "bold": "bold"}


class Closing:
    """Lives in the process that has the terminal: the only one, or the xdist controller."""

    def __init__(
        self,
        config: pytest.Config,
        setting: Setting,
        expected: Expected,
        controller: Controller | None,
    ) -> None:
        self._config = config
        self._setting = setting
        self._expected = expected
        self._controller = controller
        self._interrupted = False
        self._misses: list[pytest.TestReport] = []
        self._conclusion = Conclusion()

    @property
    def _running(self) -> Running | None:
        plugin = self._config.pluginmanager.get_plugin(RUNNING)
        return plugin if isinstance(plugin, Running) else None

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        ordinary = (item.nodeid for item in session.items if SPEC not in item.stash)
        self._expected.unfinished.update(ordinary)
        self._expected.has_experiments = bool(self._running and self._running.has_experiments)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        if report.failed and hasattr(report, "cef_missed"):
            is_fault = hasattr(report, "cef_fault")
            return ("faulted", "!", "FAULT") if is_fault else ("missed", "m", "MISSED")
        if report.passed and hasattr(report, "cef_unscored"):
            return "unscored", "u", "UNSCORED"
        return ("", "", "") if hasattr(report, "cef_crashed") else None

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            self._expected.unfinished.discard(report.nodeid)
        elif report.failed and hasattr(report, "cef_missed"):
            self._misses.append(report)
        for name, value in getattr(report, "cef_properties", ()):
            add_junit_property(self._config, f"{report.nodeid}:{name}", value)
        if hasattr(report, "cef_crashed"):
            drop_junit_cases_begun_by(self._config, vars(report)["node"])
        if self._controller and (reason := self._session.shouldfail or self._session.shouldstop):
            self._controller.stop_workers(str(reason))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # --stepwise, and xdist for --maxfail, raise a subclass of KeyboardInterrupt.
        session = self._session
        has_stepped = self._config.getoption("stepwise", False) and session.shouldstop
        for_a_failure = session.shouldfail or (has_stepped and self._misses)
        self._interrupted = excinfo.type is KeyboardInterrupt or not for_a_failure

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        running, was = self._running, session.exitstatus
        if self._controller:
            tallies = self._controller.settle()
            if was == pytest.ExitCode.USAGE_ERROR and not tallies:
                return
            self._conclusion = conclude_workers(self._setting, tallies, self._interrupted)
        elif running:
            self._conclusion = conclude_session(running.session)
        else:
            return
        session.exitstatus = self._exit_code(session)
        published, option = self._conclusion.published, self._config.option
        host_of(self._config).results = experiments_json(published)
        for at, alert in enumerate(alerts_of_several([each.results for each in published]), 1):
            add_junit_property(self._config, f"alert.{at}", alert.text)
        paths = (option.cef_json, option.cef_markdown, option.cef_html)
        json_path, markdown, html = [path and Path(os.path.expanduser(path)) for path in paths]
        try:
            store = self._setting.store
            write_copies(
                published, store, json_path=json_path, markdown_path=markdown, html_path=html
            )
            if published:
                add_to_step_summary(session_markdown(published))
        except (CefError, OSError) as error:
            self._conclusion.lines.append(Line(str(error), "bad"))
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def _exit_code(self, session: pytest.Session) -> int:
        codes, code = pytest.ExitCode, session.exitstatus
        if self._conclusion.is_broken:
            return codes.INTERNAL_ERROR
        if code == codes.INTERRUPTED and not self._interrupted:
            code = codes.TESTS_FAILED
        if code == codes.NO_TESTS_COLLECTED and self._expected.has_experiments:
            code = codes.OK  # a shard with nothing dealt to it
        if code not in (codes.OK, codes.TESTS_FAILED):
            return code
        ordinary_failed = session.testsfailed > len(self._misses) or (code and not self._misses)
        if ordinary_failed or self._expected.unfinished or self._conclusion.failed_gates:
            return codes.TESTS_FAILED
        return codes.OK

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        conclusion = self._conclusion
        if not (conclusion.published or conclusion.failed_gates):
            return
        self._show_misses(terminalreporter)
        terminalreporter.write_sep("=", "evals")
        lines = conclusion.lines
        if conclusion.resumable:
            lines = [*lines, Line(f"resume with: {self._resume_command()}", "bold")]
        for line in lines:
            markup = {_MARKUP[line.tone]: True} if line.tone else {}
            terminalreporter.write_line(printable(line.text), **markup)

    def _show_misses(self, terminal: Any) -> None:
        """The summary lists misses in short; this adds what some printed, or with -v all of it."""
        shown = self._misses
        if self._config.option.verbose < 1:
            shown = [report for report in shown if report.sections][:_MISSES_SHOWN_WITH_OUTPUT]
        if shown and self._config.option.tbstyle != "no":
            terminal.write_sep("=", f"MISSES ({len(shown)} of {len(self._misses)}; -v shows all)")
            for report in shown:
                terminal.write_sep("_", report.nodeid, yellow=True)
                print_report(terminal, report)

    def _resume_command(self) -> str:
        words, skip_next = ["pytest"], False
        option = ["--cef-experiment", self._setting.experiment_id]
        for word in map(str, self._config.invocation_params.args):
            name, equals, value = word.partition("=")
            if any(redact(public_form(each)) != each for each in (word, value)):
                # Without its secret, the word may name another target or variant.
                return f"the same command and {shlex.join(option)}"
            if skip_next or name == option[0]:
                skip_next = not (skip_next or equals)
            elif word != QUIET:
                words.append(word)
        end = words.index("--") if "--" in words else len(words)
        return shlex.join([*words[:end], *option, *words[end:]])
