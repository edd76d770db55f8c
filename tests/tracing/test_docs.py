import re

from pytest_cefeval import config
from tests.support.docs import run_page
from tests.support.tools import REPO


def test_model_calls(project):
    (project.root / "datasets/tickets.jsonl").unlink()
    _, shown, reused, _, offline = run_page(project, "docs/model-calls.md")
    (printed,) = re.findall(
        r"(?s)```text\n(call 1.*?)```", (REPO / "docs/model-calls.md").read_text()
    )
    assert re.sub(r"[\d,]+ ms", "", printed) in re.sub(r"[\d,]+ ms", "", shown.out)
    for ran in (reused, offline):
        assert "Reused 1 model call" in ran.out
        assert "2 passed" in ran.out
    assert len(project.provider.requests) == 1


def test_every_config_key_is_documented():
    page = (REPO / "docs/configuration.md").read_text()
    tables = [each for each in vars(config).values() if isinstance(each, type(config.Table))]
    keys = {field.alias for table in tables for field in table.model_fields.values()}
    assert "timeout-ms" in keys
    assert [key for key in keys if not re.search(rf"`{key}[`.]", page)] == []
