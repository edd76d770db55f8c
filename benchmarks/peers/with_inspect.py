import json

import tickets
from inspect_ai import Task, dataset, model, scorer, solver, task


@solver.solver
def triage():
    async def solve(state, generate):
        answer = json.dumps(await tickets.triage_async({"text": state.input_text}))
        state.output = model.ModelOutput.from_content("triage", answer)
        return state

    return solve


@scorer.scorer(metrics={"*": [scorer.accuracy()]})
def checks():
    async def score(state, target):
        output = json.loads(state.output.completion)
        return scorer.Score(value={name: int(ok(output)) for name, ok in tickets.CHECKS.items()})

    return score


@task
def work():
    samples = [dataset.Sample(c["input"]["text"], id=c["id"]) for c in tickets.read_cases()]
    return Task(samples, solver=triage(), scorer=checks())
