"""Local copies of a run's results."""

import json
from collections.abc import Sequence
from pathlib import Path

from pytest_cefeval.errors import Problems
from pytest_cefeval.evaluation.publishing import Published


def experiments_json(published: Sequence[Published]) -> dict[str, object]:
    return {
        "experiments": [each.results.meta.model_dump(mode="json") for each in published],
        "comparisons": [each.comparison.to_json() for each in published if each.comparison],
    }


def write_copies(
    published: Sequence[Published],
    *,
    json_path: Path | None,
    markdown_path: Path | None,
    html_path: Path | None,
) -> None:
    """With several experiments, the first page is `html_path` and each other is named after it."""
    markdown = b"\n".join(each.files["report.md"] for each in published)
    copies: dict[Path, bytes] = {}
    if json_path:
        copies[json_path] = json.dumps(experiments_json(published), indent=2).encode() + b"\n"
    if markdown_path and published:
        copies[markdown_path] = markdown
    if html_path:
        for each in published:
            beside = html_path.with_suffix(f".{each.results.meta.id}{html_path.suffix}")
            copies[beside if html_path in copies else html_path] = each.files["report.html"]
    problems = Problems()
    for path, data in copies.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        except OSError as error:
            problems.append(f"cannot write {path}: {error.strerror}")
    problems.raise_if_any()
