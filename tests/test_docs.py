"""Every code block of the pages on running, and the links of all pages."""

import inspect
import re

import pytest

import pytest_cefeval
from pytest_cefeval.flags import FLAGS
from tests.support.docs import run_page
from tests.support.http_server import serving
from tests.support.provider import chat
from tests.support.tools import REPO

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]


def test_workflows(sandbox):
    run_page(sandbox, "docs/workflows.md")
    live, pinned = sandbox.metas()
    assert (live["workflowVersion"], live["summary"]["passed"]) == ("1.4.0", 1)
    assert sandbox.records(pinned["id"])["refund.1"]["output"]["ran"] == "1.5.0"
    sandbox.write("app.py", "run_next = lambda input: {'team': 'money'}")
    out = sandbox.pytest("--cef-dataset=triage", "--cef-workflow-version=2.0.0").expect().out
    assert "not in this version's Result" in out


def test_test_functions(sandbox):
    ran = run_page(sandbox, "docs/test-functions.md")
    counts = [re.findall(r"\d+ (?:passed|skipped|missed) in", each.out) for each in ran]
    assert counts == [["2 skipped in"], ["3 passed in"], ["1 passed in"], ["1 passed in"]]


def test_ides(sandbox):
    run_page(sandbox, "docs/ides.md")
    sandbox.write("datasets/d.jsonl", {"id": "a", "input": 1})
    assert "datasets/d.jsonl::a" in sandbox.pytest("--collect-only", "-q", ".").expect().out


def test_python(sandbox):
    (ran,) = run_page(sandbox, "docs/python.md")
    assert ran.out == "1 of 3\n2 of 3\n3 of 3\n"


def test_configuration(sandbox):
    (ran,) = run_page(sandbox, "docs/configuration.md")
    assert ran.out == "hello\n"


def test_every_option_and_public_name_is_documented():
    running, python = ((REPO / f"docs/{page}.md").read_text() for page in ("running", "python"))
    assert [flag.name for flag in FLAGS if f"--cef-{flag.name}" not in running] == []
    assert [name for name in pytest_cefeval.__all__ if f"`{name}`" not in python] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def sorts_tickets(request):
    """A model that is wordy about two of the teams, unless it is asked not to be."""
    said = [message["content"].lower() for message in request.json["messages"]]
    signs = {"billing": "charge|refund|invoice", "shipping": "parcel|deliver", "technical": ""}
    team = next(team for team, sign in signs.items() if re.search(sign, said[-1]))
    is_terse = "lower case" in said[0] or team == "technical"
    return chat(request.json, text=team if is_terse else f"{team.title()} team")


@pytest.fixture
def model(sandbox):
    with serving(sorts_tickets) as server:
        sandbox.env.update(OPENAI_BASE_URL=f"{server.url}/v1", OPENAI_API_KEY="none")
        yield server


def shown_on(page):
    """The lines of the page's sample outputs, but for those with a time or an id in them."""
    blocks = re.findall(r"```text\n(.*?)```", (REPO / page).read_text(), re.DOTALL)
    lines = "".join(blocks).splitlines()
    return [line for line in lines if not line.endswith((" ms", ": ..."))]


def test_readme(sandbox, model):
    *_, compared = run_page(sandbox, "README.md")
    assert "inconclusive" in compared.out.lower()
    assert [meta["summary"]["passed"] for meta in sandbox.metas()] == [2, 2]
    assert all(meta["summary"]["totalCost"] > 0 for meta in sandbox.metas())


def test_tutorial(sandbox, model):
    ran = run_page(sandbox, "docs/tutorial.md")
    printed = "".join(each.out for each in ran)
    shown = shown_on("docs/tutorial.md") + shown_on("README.md")
    assert [line for line in shown if line not in printed] == []
    assert "Best: model=gpt-4o-mini" in printed
    # Five experiments and two variants, and nothing for the resume.
    assert len(model.requests) == 70
    sandbox.write("prompt.txt", "Which team?")
    gate = ("--cef-baseline", "baseline.json", "--cef-fail-on-regression")
    assert "worse than" in sandbox.pytest("--cef-dataset", "tickets", *gate).expect(1).out


def test_variants(sandbox):
    _, ranked, stopped = run_page(sandbox, "docs/variants.md")
    *_, best, cheapest = shown_on("docs/variants.md")
    assert f"{best}\n{cheapest}" in ranked.out
    assert "Stopped early" in stopped.out


def test_every_public_name_and_its_methods_have_docstrings():
    def members(name):
        value = getattr(pytest_cefeval, name)
        if inspect.isclass(value):
            for key, member in vars(value).items():
                if key[0] != "_" and (inspect.isroutine(member) or isinstance(member, property)):
                    yield f"{name}.{key}", inspect.getdoc(getattr(value, key))
        if inspect.isclass(value) or inspect.isfunction(value):
            # A dataclass with none is given its signature.
            yield name, value.__doc__ and not value.__doc__.startswith(f"{name}(")

    assert [each for name in pytest_cefeval.__all__ for each, doc in members(name) if not doc] == []
