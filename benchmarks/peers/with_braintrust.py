import json
from pathlib import Path

import braintrust
import tickets


def as_scorer(name):
    async def scorer(input, output, expected):
        return int(tickets.CHECKS[name](output))

    scorer.__name__ = name
    return scorer


finished = braintrust.Eval(
    "tickets",
    data=[{"input": c["input"], "expected": c["expected"]} for c in tickets.read_cases()],
    task=tickets.triage_async,
    scores=list(map(as_scorer, tickets.CHECKS)),
    max_concurrency=tickets.CONCURRENCY,
    no_send_logs=True,
)
# It keeps nothing when offline, so this is all that it saves.
saved = [[each.output, each.scores] for each in finished.results]
Path("saved.json").write_text(json.dumps(saved))
