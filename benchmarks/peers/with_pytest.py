import pytest
import tickets

CASES = {case["id"]: case["input"] for case in tickets.read_cases()}


@pytest.mark.parametrize("case_id", CASES)
def test_ticket(case_id):
    output = tickets.triage(CASES[case_id])
    assert [name for name, holds in tickets.CHECKS.items() if not holds(output)] == []
