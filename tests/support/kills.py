"""The kill -9 harness. A seed fixes each trial's point of death; thread timing varies."""

import contextlib
import itertools
import json
import random
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tests.support.paid import CONCURRENCY, RUN, PaidProject

CASES = 24
EDITED = range(0, CASES, 2)
# Phase -> (the writes among which to die, how many of them every process is sure to reach).
POINTS = {
    "run": [("/runs/", CASES // 2), (r"/meta\.json|/attempts/", 2), (r"/\.tmp/", CASES)],
    "score": [(r"\.scoring$", CASES // 3), ("/runs/", CASES // 2)],
    "cut": [("/cases/.*/r", len(EDITED)), ("/versions/", 1)],
    "summary": [(r"/(junit\.xml|report\.|results\.csv)", 4)],
    "push": [("/cases/.*/r", len(EDITED)), (r"/versions/|\.versions\.json", 2)],
}
# (phase, store, xdist). A push has no workers.
SETUPS = [
    setup
    for setup in itertools.product(POINTS, ("folder", "s3"), (False, True))
    if setup[0] != "push" or not setup[2]
]
_KILLER = Path(__file__).parent / "killer"


@dataclass
class Outcome:
    # False if the process finished before it reached its point of death.
    killed: bool
    records_at_death: int
    calls_repeated: int


def undisturbed_summary(folder):
    with contextlib.closing(PaidProject(folder / "project", CASES)) as project:
        project.pytest(*RUN).expect()
        project.assert_whole()
        return _untimed(project.meta()["summary"])


def trial(folder, seed, phase, bucket, xdist, undisturbed):
    """Kill, resume, and check everything. Raises `AssertionError`."""
    chance = random.Random(seed)
    points = [point for point in POINTS[phase] if not (bucket and ".tmp" in point[0])]
    pattern, most = chance.choice(points)
    # With no delay it dies just before the step; with one, during or after it.
    delay_s = chance.choice([0, chance.uniform(0, 0.002), chance.uniform(0, 0.02)])
    kill_at = json.dumps([pattern, chance.randint(1, most), delay_s])
    killer = {"KILL_AT": kill_at, "PYTHONPATH": str(_KILLER)}
    store = "shared" if phase == "push" else None
    with contextlib.closing(PaidProject(folder / "project", CASES, bucket, store)) as project:
        run = (*RUN, "-n", "2") if xdist else RUN
        try:
            if phase == "push":
                return _push_trial(project, killer, undisturbed)
            if phase == "score":
                project.add_slow_scorer()
            # Only the default store takes edits by itself, as a second version.
            edits = phase == "cut" and not bucket and chance.random() < 0.5
            if edits:
                project.cefeval("push", "numbers", "--cut", "first").expect()
                _edit(project)
            outcome = _run_trial(project, run, killer, undisturbed)
            _check_dataset(project, edited=edits)
            return outcome
        except AssertionError as error:
            error.add_note(f"seed {seed}, KILL_AT={kill_at}, in {folder}")
            raise


def _run_trial(project, run, killer, undisturbed):
    killed = _was_killed(project, project.pytest(*run, env=killer))
    _check_nothing_torn(project)
    recorded, paid, scored = project.runs(), project.calls(), project.scored()
    assert scored <= recorded.keys(), "scoring began before the output was stored"
    finished = {name: data for name, data in recorded.items() if not json.loads(data).get("fault")}
    assert len(paid.keys() - recorded.keys()) <= CONCURRENCY, "more calls lost than were in flight"

    project.pytest(*run).expect()
    _check_finished(project, undisturbed)
    calls, runs = project.calls(), project.runs()
    assert {name: runs[name] for name in finished} == finished, "a record changed"
    assert all(calls[name] == 1 for name in recorded), "a recorded run was called again"
    assert max(calls.values()) <= 2, "the resume called a run twice"
    contexts = [context for _, context, _ in project.call_log()]
    assert len(set(contexts)) == len(contexts), "two calls shared a context"
    return Outcome(killed, len(recorded), calls.total() - CASES)


def _push_trial(project, killer, undisturbed):
    project.cefeval("push", "numbers", "--cut", "first").expect()
    _edit(project)
    push = ("push", "numbers", "--cut", "edits")
    killed = _was_killed(project, project.cefeval(*push, env=killer))
    _check_nothing_torn(project)
    json.loads((project.root / "datasets/numbers/.versions.json").read_bytes())
    was_cut = bool(project.stored("*/versions/v2.json"))

    project.cefeval(*(push[:2] if was_cut else push)).expect()
    project.pytest(*RUN).expect()
    _check_finished(project, undisturbed)
    _check_dataset(project, edited=True)
    project.assert_each_called_once()
    return Outcome(killed, 0, 0)


def _edit(project):
    for number in EDITED:
        project.write_case(number, edited=True)


def _was_killed(project, finished):
    assert finished.code in (0, -signal.SIGKILL), finished.text
    # For a moment MinIO may list a write that it then takes back, since its client has died.
    listed = None
    while project.bucket and listed != (listed := project.bucket.keys()):
        time.sleep(0.1)
    return finished.code != 0


def _check_nothing_torn(project):
    for key, data in project.stored("workflows/*").items():
        try:
            if key.endswith(".json"):
                json.loads(data)
            elif key.endswith(".xml"):
                ElementTree.fromstring(data)
        except (ValueError, ElementTree.ParseError):
            raise AssertionError(f"{key} is torn") from None


def _check_finished(project, undisturbed):
    _check_nothing_torn(project)
    project.assert_whole()
    summary = _untimed(project.meta()["summary"])
    assert summary == undisturbed, f"{summary} is not {undisturbed}"


def _check_dataset(project, edited):
    """Each edit is one revision, one version holds them all, and that version is what ran."""
    versions = project.stored("*/versions/*")
    meta, revisions = project.meta(), project.stored("*/cases/*")
    assert len(versions) == meta["datasetVersion"] == 1 + edited, f"versions: {list(versions)}"
    assert not meta.get("drafts"), f"ran as drafts: {meta['drafts']}"
    assert len(revisions) == CASES + edited * len(EDITED), f"{len(revisions)} revisions"
    pinned = [case["rev"] for case in json.loads(versions[max(versions)])["cases"]]
    assert pinned == [1 + (edited and number in EDITED) for number in range(CASES)], pinned


def _untimed(summary):
    summary["fields"].pop("slow", None)
    return {key: value for key, value in summary.items() if not key.startswith("latency")}
