import copy
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cefeval import redaction
from pytest_cefeval.cases import Case
from pytest_cefeval.redaction import (
    redact,
    redact_cases,
    redact_json,
    redact_record,
    register_secret,
)
from pytest_cefeval.results.records import RunMetrics, RunRecord
from pytest_cefeval.scoring.score import Score
from pytest_cefeval.text import clip

KEY = "made-up-DUMMYdummy1234567890"
# Joined at run time, so that scanners of this repository have nothing to find.
SHAPED = "sk-" + "proj-" + "a1B2c3D4" * 5


@pytest.fixture(autouse=True)
def _knows_only_this_key(monkeypatch):
    monkeypatch.setattr(redaction, "_finder", redaction.SecretFinder({}))
    monkeypatch.setattr(redaction, "_seen_environment", {})
    monkeypatch.setenv("GEMINI_API_KEY", KEY)


def test_a_variable_counts_from_when_it_is_set_and_after_it_is_gone(monkeypatch):
    assert redact("set-by-dotenv-1") == "set-by-dotenv-1"
    monkeypatch.setenv("LATE_TOKEN", "set-by-dotenv-1\n")
    assert redact("set-by-dotenv-1") == "[redacted]"
    monkeypatch.setenv("LATE_TOKEN", "set-by-dotenv-2")
    assert redact_json(["set-by-dotenv-1", "set-by-dotenv-2"]) == ["[redacted]"] * 2


@pytest.mark.parametrize(
    ("name", "value"),
    [("MISTRAL_API_KEY_PROD", "{}"), ("DB_PASS", "{}"), ("API_KEYS", "a,{}"), ("AUTH", "Basic {}")],
)
def test_a_less_telling_name_counts_if_its_value_looks_generated(monkeypatch, name, value):
    secret = "q8Zr1" * 5
    monkeypatch.setenv(name, value.format(secret))
    monkeypatch.setenv("TOKEN_URL", "https://login.invalid/oauth")
    said = f"{secret} at https://login.invalid/oauth"
    assert redact_json(said) == "[redacted] at https://login.invalid/oauth"


def test_the_password_in_a_variables_url(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://app:correct-horse-battery@db/app")
    assert redact_json("app used correct-horse-battery") == "app used [redacted]"


@pytest.mark.parametrize("spell", [str, quote, lambda text: quote(text, ""), json.dumps, repr])
def test_a_registered_secret_in_any_spelling(spell):
    secret = 'pa"ss/wö\\rd+1'
    register_secret(secret)
    assert redact_json(spell(secret)).strip("'\"") == "[redacted]"


def test_further_values_leave_one_message_only():
    assert redact("no abc at v=1", also=["abc", "1"]) == "no [redacted] at v=1"
    assert redact("no abc") == "no abc"


def test_what_is_left_of_a_clipped_secret():
    assert redact(clip(f"bad {KEY}", 25)) == "bad [redacted]…"
    assert redact(f"assert '{KEY[:12]}...{KEY[-13:]}'") == "assert '[redacted]...[redacted]'"
    assert redact("made-up-story, 1234567890") == "made-up-story, 1234567890"


@pytest.mark.parametrize(
    "text",
    [
        "Reset your password, then sort by created_at.",
        "Connect to postgres://user:password@localhost/db or mysql://root:pass123@db",
        'api_key = "YOUR_API_KEY_12345"',
        "Authorization: Bearer YOUR_ACCESS_TOKEN_1",
        "OPENAI_API_KEY=sk-" + "x" * 40,
        "Use xoxb-your-bot-token, ghp_" + "x" * 36 + " or AKIAIOSFODNN7" + "EXAMPLE",
        "It starts with -----BEGIN RSA " + "PRIVATE KEY----- and goes on for 20 lines.",
        "See sk-learn-classification-pipeline-2024",
        "commit 3b18e512dba79e4c8300dd08aeb37f8e728b8dad in Asia",
    ],
)
def test_an_ordinary_output_is_left_alone(monkeypatch, text):
    monkeypatch.setenv("DB_PASSWORD", "password")
    monkeypatch.setenv("SORT_KEY", "created_at")
    assert redact_json({"reply": text}) == {"reply": text}


def test_a_message_loses_even_a_weak_password(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "swordfish")
    assert redact("swordfish, redis://:pass123@db") == "[redacted], redis://:[redacted]@db"


@pytest.mark.parametrize(
    "around", ["{}", "Bearer {}", "token: {}", "https://llm.invalid/v1?key={}&a=1", "a://me:{}@b"]
)
def test_an_unknown_secret_in_an_output_is_known_by_its_shape(around):
    secret = SHAPED if around == "{}" else "q8Zr1" * 5
    assert redact_json([around.format(secret)]) == [around.format("[redacted]")]


def test_keys_that_are_secrets_keep_their_members():
    assert redact_json({KEY: 1, SHAPED: 2}) == {"[redacted]": 1, "[redacted] 2": 2}


def leaking_record():
    score = Score(False, f"saw {KEY}", value=0.25, key=KEY, expected=[KEY], actual={"k": SHAPED})
    return RunRecord(
        case_id="a",
        status="failed",
        output={"debug": {"Authorization": KEY}, "n": 1},
        error=f"400 for ?key={KEY}",
        fault=SHAPED,
        passed=False,
        scores=[score],
        metrics=RunMetrics(cost=2),
        cell={"errorMessage": KEY, "composite": 0.5},
    )


def test_a_record_is_copied_with_its_verdicts_and_numbers():
    record = leaking_record()
    safe = redact_record(record)
    assert record == leaking_record()
    assert b"DUMMY" not in safe.encode()
    assert b"a1B2" not in safe.encode()
    assert safe.output == {"debug": {"Authorization": "[redacted]"}, "n": 1}
    assert (safe.passed, safe.metrics.cost, safe.cell["composite"]) == (False, 2, 0.5)
    assert (safe.scores[0].passed, safe.scores[0].value) == (False, 0.25)
    assert safe.redacted
    assert redact_record(safe) is safe


def test_a_made_up_key_that_the_case_holds_stays_but_a_real_one_does_not():
    record = RunRecord(case_id="a", status="completed", output={"found": [SHAPED, KEY]})
    case = Case("a", {"log": f"used {SHAPED} and {KEY}"})
    assert redact_record(record, case).output == {"found": [SHAPED, "[redacted]"]}


def test_a_case_is_shown_without_a_real_key():
    cases = {"a": Case("a", [SHAPED, KEY], metadata={"key": KEY}), "b": Case("b", SHAPED)}
    shown = Case("a", [SHAPED, "[redacted]"], metadata={"key": "[redacted]"})
    assert redact_cases(cases) == {"a": shown, "b": cases["b"]}


_texts = st.lists(st.sampled_from([KEY, SHAPED, '"', "\\", "\n", "é", " ", "…"])).map(" ".join)
_values = st.recursive(
    _texts | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_texts, inner, max_size=3),
    max_leaves=6,
)


def outline(value):
    if isinstance(value, (dict, list)):
        return [outline(item) for item in (value.values() if isinstance(value, dict) else value)]
    return str if isinstance(value, str) else value


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(_values)
def test_any_value_keeps_its_outline_and_loses_its_secrets(value):
    register_secret(KEY)
    before = copy.deepcopy(value)
    safe = redact_json(value)
    assert (value, outline(safe)) == (before, outline(before))
    assert KEY not in json.dumps(safe)
    assert SHAPED not in json.dumps(safe)
    assert redact_json(safe) is safe
