"""Prints how many results a tool saved and how many passed. Runs in that tool's environment."""

import json
import sqlite3
import sys
from pathlib import Path
from xml.etree import ElementTree

match sys.argv[1]:
    case "cefeval":
        runs = Path().glob(".cefeval/workflows/*/experiments/*/runs/*.json")
        passed = [json.loads(run.read_bytes())["pass"] for run in runs]
    case "braintrust":
        passed = [all(scores.values()) for _, scores in json.loads(Path("saved.json").read_text())]
    case "pydantic-evals":
        cases = json.loads(Path("saved.json").read_text())["cases"]
        passed = [all(each["value"] for each in case["assertions"].values()) for case in cases]
    case "inspect-ai":
        from inspect_ai.log import read_eval_log_sample_summaries

        samples = read_eval_log_sample_summaries(next(Path("logs").glob("*.eval")))
        passed = [all(sample.scores["checks"].value.values()) for sample in samples]
    case "promptfoo":
        database = sqlite3.connect(Path.home() / ".promptfoo/promptfoo.db")
        passed = [row[0] for row in database.execute("SELECT success FROM eval_results")]
    case _:
        passed = [len(test) == 0 for test in ElementTree.parse("junit.xml").iter("testcase")]
print(len(passed), sum(passed))
