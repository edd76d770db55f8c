from pytest_cefeval.results.records import NOT_SCORED, RunMetrics, RunRecord


def test_a_recorded_run_is_replayed_and_not_called(attempt):
    calls = []
    first = attempt(2, calls.append).start().finish()
    second = attempt(2, calls.append)
    assert second.start().finish() == first
    assert (calls, [run.replayed for run in second.runs]) == (["c0", "c1"], [True, True])


def test_the_output_and_its_cost_are_stored_before_a_slow_scorer_starts(attempt):
    meanwhile = []
    made = attempt(scorer=lambda _: meanwhile.extend(made.stored()) or True)
    made.start().finish()
    assert [(r.fault, r.passed, r.metrics.cost) for r in meanwhile] == [(NOT_SCORED, False, 1)]
    assert [(r.fault, r.passed, r.metrics.cost) for r in made.stored()] == [(None, True, 1)]
    assert made.stored("superseded") == []


def test_a_fault_in_scoring_is_scored_again_with_no_call(attempt):
    def judge_that_is_down(record):
        record.fault = "the judge failed"
        return True

    calls = []
    (faulty,) = attempt(1, calls.append, judge_that_is_down).start().finish()
    assert (faulty.fault, faulty.passed) == ("the judge failed", False)
    (redone,) = attempt(1, calls.append, lambda _: True).start().finish()
    assert (redone.fault, redone.passed, calls) == (None, True, ["c0"])
    assert (redone.attempt, redone.context) == (1, "eval-e-c0-1-a1")


def test_a_fault_with_no_output_is_called_again_and_kept_aside(attempt):
    first = attempt()
    fault = RunRecord(case_id="c0", status="failed", fault="down", metrics=RunMetrics(cost=3))
    first.recorder.save(first.runs[0], fault)
    second = attempt()
    assert [(record.passed, record.attempt) for record in second.start().finish()] == [(True, 2)]
    assert second.stored("superseded") == [fault]


def test_of_two_machines_the_first_record_stands_and_the_second_is_kept_aside(attempt):
    here, there = attempt(), attempt()
    theirs = RunRecord(case_id="c0", status="completed", output="theirs")
    ours = RunRecord(case_id="c0", status="completed", output="ours")
    assert there.recorder.save(there.runs[0], theirs) is None
    assert here.recorder.save(here.runs[0], ours) == theirs
    assert (here.stored(), here.stored("superseded")) == ([theirs], [ours])
