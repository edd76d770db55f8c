import dataclasses
from pathlib import Path

import tickets
from pydantic_evals import Case, Dataset, evaluators, reporting


@dataclasses.dataclass
class Check(evaluators.Evaluator):
    check: str

    async def evaluate(self, ctx):
        return {self.check: tickets.CHECKS[self.check](ctx.output)}


rows = tickets.read_cases()
cases = [Case(name=r["id"], inputs=r["input"], expected_output=r["expected"]) for r in rows]
finished = Dataset(
    name="tickets", cases=cases, evaluators=[*map(Check, tickets.CHECKS)]
).evaluate_sync(tickets.triage_async, max_concurrency=tickets.CONCURRENCY, progress=False)
Path("saved.json").write_bytes(reporting.EvaluationReportAdapter.dump_json(finished))
print(finished.averages())
