"""The project that `cefeval init` writes."""

import json
from pathlib import Path
from typing import Any

import tomli

from pytest_cefeval.datasets.content import encode_file
from pytest_cefeval.errors import InputError
from pytest_cefeval.tomlfile import TomlFile

DATASET = "example"

_CONFIG = """\

[tool.cefeval.workflows.example]
target = "example_workflow:run"
version = "1.0.0"
datasets = "datasets"
"""

_WORKFLOW = '''\
"""The workflow under test. Replace the body of `run` with a call to your own; it may be async."""

KEYWORDS = {
    "billing": ("refund", "charged", "invoice"),
    "shipping": ("parcel", "delivery", "arrive"),
    "account": ("password", "log in", "email"),
}


def run(input):
    text = input["text"].lower()
    hits = {category: sum(word in text for word in words) for category, words in KEYWORDS.items()}
    category = max(hits, key=hits.get)
    if not hits[category]:
        return {"category": "other", "confidence": 0.0}
    return {"category": category, "confidence": hits[category] / sum(hits.values())}
'''

_CASES = {
    "double-charge": (
        "I was charged twice and would like a refund.",
        {"category": "billing", "confidence": ">= 0.8"},
    ),
    "late-parcel": ("When will my parcel arrive?", {"category": "shipping"}),
    "lost-invoice": (
        "Please email the invoice again.",
        {"category": {"$oneOf": ["billing", "account"]}, "confidence": {"$between": [0.3, 1]}},
    ),
    # The workflow misses this one, so that the first run shows what a miss looks like.
    "money-back": ("I want my money back!", {"category": "billing"}),
    "reset-password": ("I forgot my password and cannot log in.", {"category": "account"}),
}


def scaffold(folder: Path, store: str | None = None) -> tuple[list[Path], list[Path]]:
    """The files that were written, and those that were there already and are kept."""
    pyproject = folder / "pyproject.toml"
    if "cefeval" in tool_tables(pyproject):
        return [], [pyproject]
    files = {folder / "example_workflow.py": _WORKFLOW.encode()}
    # One of that name is the user's own, and gets no case of ours.
    own = sorted(folder.glob(f"datasets/{DATASET}")) + sorted(folder.glob(f"datasets/{DATASET}.*"))
    for case_id, (text, expected) in () if own else _CASES.items():
        case = {"id": case_id, "input": {"text": text}, "expected": expected}
        files[folder / "datasets" / DATASET / "cases" / f"{case_id}.json"] = encode_file(case)
    written, kept = write_project(pyproject, main_table(store) + _CONFIG, files)
    return written, own + kept


def tool_tables(pyproject: Path) -> dict[str, Any]:
    """The `[tool]` table, which is empty if there is no such file yet."""
    tables: dict[str, Any] = TomlFile(pyproject).data.get("tool", {}) if pyproject.exists() else {}
    return tables


def main_table(store: str | None) -> str:
    """The start of `[tool.cefeval]`."""
    location = f"store = {json.dumps(store, ensure_ascii=False)}\n" if store else ""
    return f"[tool.cefeval]\n{location}"


def write_project(
    pyproject: Path, config: str, files: dict[Path, bytes]
) -> tuple[list[Path], list[Path]]:
    """Adds `config` and `files`, and overwrites nothing. Returns what was written and kept."""
    if pyproject.exists():
        config = _appendable(TomlFile(pyproject), config)
    written, kept = [pyproject], []
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("xb") as file:
                file.write(content)
            written.append(path)
        except FileExistsError:
            kept.append(path)
    with pyproject.open("ab") as file:
        file.write(config.encode())
    return written, kept


def _appendable(existing: TomlFile, config: str) -> str:
    config = ("\n" if existing.text.endswith("\n") else "\n\n") + config
    try:
        tomli.loads(existing.text + config)
    except tomli.TOMLDecodeError as error:
        raise InputError(
            f"{existing.place(['tool'])}: [tool.cefeval] cannot be added to this file: {error.msg}"
        ) from None
    return config.replace("\n", "\r\n") if b"\r\n" in existing.path.read_bytes() else config
