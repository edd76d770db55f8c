"""Generated patterns get the verdict that Node.js gives, from each of our engines."""

import json
import random
import subprocess

import pytest

from pytest_cefeval.scoring.regex.pattern import code_units, parse
from pytest_cefeval.scoring.regex.search import automaton, refusal, search, syntax_problem
from tests.support.tools import program

NODE = """
const verdicts = ([pattern, texts]) => {
  try { const regex = new RegExp(pattern); return texts.map(text => regex.test(text)); }
  catch { return null; }
};
console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0, "utf8")).map(verdicts)));
"""
CHARACTERS = [
    *"aaaabbbAkcup019_ -,{}]\\\n\r\t\x00\x01\x08\x0b\x85",
    *"é٣\u017f\xa0\u2028\ufeff\uffff\ue000😀😁\U000f0000",
    "\ud83d",
    "\ude00",
]
ESCAPES = [
    *(rf"\{letter}" for letter in "dDwWsSbBnrtvf0123789ckuxp-./\\^$é😀"),
    *(r"\x61", r"\x6", r"\u0061", r"\u{2}", r"\ud83d", r"\ude00", r"\uffff", r"\u0080"),
    *(r"\cJ", r"\c1", r"\c_", r"\141", r"\01", r"\400", r"\k<n>", r"\p{L}"),
]
QUANTIFIERS = ["*", "+", "?", "*?", "+?", "??", "{2}", "{0}", "{1,}", "{0,2}", "{1,2}?", "{,2}"]
OPENERS = ["(", "(", "(?:", "(?:", "(?=", "(?!", "(?<=", "(?<!"]
JUNK = [*"()[]{}*+?|^$\\-", "{2,1}", "(?", "(?<", "(?i)", "(?P<n>"]


def some_class(rng):
    atoms = [*CHARACTERS, *ESCAPES, *"-----------------[^&~"]
    return f"[{rng.choice(['', '', '^'])}{''.join(rng.choices(atoms, k=rng.randrange(5)))}]"


def some_sequence(rng, depth):
    pieces = []
    for _ in range(rng.randrange(1, 4)):
        roll = rng.random()
        if roll < 0.25 and depth < 3:
            branches = (some_sequence(rng, depth + 1) for _ in range(rng.choice([1, 1, 2])))
            pieces.append(f"{rng.choice(OPENERS)}{'|'.join(branches)})")
        elif roll < 0.4:
            pieces.append(some_class(rng))
        elif roll < 0.43:
            pieces.append(rng.choice(JUNK))
        else:
            pools = [CHARACTERS, ESCAPES, "ab.", "ab.^$|", [r"\1", r"\b", r"\B"]]
            pieces.append(rng.choice(rng.choice(pools)))
        if rng.random() < 0.25:
            pieces.append(rng.choice(QUANTIFIERS))
    return "".join(pieces)


def some_trial(rng):
    # One name at most: Node.js before 23 refuses a name used in two alternatives.
    pattern = rng.choice(["{}", "{}", "^{}$", "(?<n>.){}"]).format(some_sequence(rng, 0))
    alphabets = [CHARACTERS, "ab", pattern, "a😀é "] * 4
    return pattern, ["".join(rng.choices(each, k=rng.randrange(6))) for each in alphabets]


def disagreements(trials):
    answered = subprocess.run(
        [program("node"), "-e", NODE],
        input=json.dumps(trials).encode(),
        capture_output=True,
        check=True,
    )
    wrong, compared = [], []
    for (pattern, texts), verdicts in zip(trials, json.loads(answered.stdout), strict=True):
        if refusal(pattern):
            continue
        if verdicts is None or syntax_problem(pattern):
            if verdicts is not None or not syntax_problem(pattern):
                wrong.append((pattern, "syntax", syntax_problem(pattern)))
            continue
        linear = automaton(parse(pattern))
        for text, verdict in zip(texts, verdicts, strict=True):
            compared.append(verdict)
            if search(pattern, text) is not verdict:
                wrong.append((pattern, text, verdict))
            if linear and linear(code_units(text)) is not verdict:
                wrong.append((pattern, text, verdict, "automaton"))
    return wrong, compared


@pytest.mark.parametrize("seed", range(3))
def test_generated_patterns(seed):
    rng = random.Random(seed)
    wrong, compared = disagreements([some_trial(rng) for _ in range(3000)])
    assert wrong == []
    assert min(compared.count(True), compared.count(False)) > 3000


def test_every_code_unit_in_each_class():
    units = [chr(unit) for unit in range(0x10000)]
    patterns = [r"\s", r"\w", r"\d", ".", r"\b", r"[\u0080-\ufff0]"]
    wrong, compared = disagreements([(pattern, units) for pattern in patterns])
    assert wrong == []
    assert len(compared) == len(patterns) * len(units)
