"""Custom scorers: what a matcher cannot say."""

import re

from pytest_cefeval import Score

APOLOGY = re.compile(r"sorry|tut uns leid|désolés")


def tone(case, output):
    """A reply to an upset customer apologises."""
    if "upset" in (case.tags or []) and not APOLOGY.search(output["reply"]["text"]):
        return Score(False, "the customer is upset, and the reply does not apologise")
    return True
