"""`cefeval run`, and commands that a project adds."""

import pytest

from pytest_cefeval.cli.main import COMMANDS
from tests.support.evals import case, cases


def test_run_passes_options_on_and_prints_only_json(evals):
    evals.dataset([case("a", do="write_to_stdout"), case("b", miss=True), case("left")])
    finished = evals.cefeval("run", "d", "--json", "--repeats", "2", "-k", "not left", "-s")
    (meta,) = finished.json()["experiments"]
    assert (meta["summary"]["passed"], meta["summary"]["failed"]) == (2, 2)
    assert "2 passed" in finished.err


def test_run_is_quiet_when_pytest_finds_the_plugin_by_itself(evals):
    evals.dataset(cases(1))
    del evals.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"], evals.env["PYTEST_PLUGINS"]
    text = evals.cefeval("run", "d", "--max-cost=0").expect().text
    assert "resume with: " in text
    assert "rewritten" not in text


def test_run_exits_as_pytest_does(evals):
    evals.dataset(cases(1, miss=True))
    evals.cefeval("run", "d").expect(0)
    evals.cefeval("run", "d", "--fail-under", "1").expect(1)
    assert "no dataset 'e'" in evals.cefeval("run", "e").expect(4).err


@pytest.mark.parametrize("name", [name for section in COMMANDS.values() for name in section])
def test_each_command_takes_json_and_store(sandbox, name):
    out = sandbox.cefeval(name, "--help").expect().out
    assert "--json" in out
    assert "--store" in out


MINE = '''
import click

@click.command()
def greet():
    """Say hello."""
    click.echo("hello")

if __name__ == "__main__":
    from pytest_cefeval import run_cli

    run_cli(name="my-eval", commands=[greet])
'''


def test_a_project_adds_commands_in_config(evals):
    evals.write("mine.py", MINE)
    evals.configure('commands = ["mine:greet"]')
    assert "Say hello." in evals.cefeval("--help").expect().out
    assert evals.cefeval("greet").expect().out == "hello\n"


def test_a_project_adds_commands_in_an_entry_point_of_its_own(evals):
    evals.write("mine.py", MINE)
    out = evals.finish(evals.start("mine", "--help", env={"PYTHONPATH": "."})).expect().out
    assert all(text in out for text in ("Usage: my-eval", "Say hello.", "estimate"))
