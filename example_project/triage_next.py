"""Ticket triage 1.5.0, the candidate: word stems and phrases, negation, and European amounts."""

import re

from triage import result, tags_in

CUES = {
    "billing": r"refund|charg|invoic|pay|paid|money|subscri|pric|receipt|bill|rechnung|factur",
    "shipping": r"parcel|packag|deliver|track|courier|ship|arriv|dispatch|paket|colis",
    "account": r"passwor|log ?in|sign(?:ed)? in|locked|account|e-?mail|username|profile|two-factor",
    "technical": r"crash|error|bug|slow|app\b|blank|broken|export|freez|load|sync",
}
# "I don't want a refund, ..." says nothing about what the customer does want.
DECLINED = r"(?:don't|do not) (?:want|need) [^,.;]*"
AMOUNT = r"[$€£] ?(\d[\d.,]*\d|\d)|(\d[\d.,]*\d|\d) ?(?:€|eur|dollars)"


def run(input):
    text = re.sub(DECLINED, "", input["text"].lower())
    votes = {name: len(re.findall(rf"\b(?:{cues})", text)) for name, cues in CUES.items()}
    output = result(text, votes, amount_in(text), tags_in(text))
    return {**output, "needsHuman": output["priority"] == 1 or output["confidence"] < 0.6}


def amount_in(text):
    found = re.search(AMOUNT, text)
    if not found:
        return None
    # Two digits after the last separator are cents, whichever separator it is.
    whole, cents = re.fullmatch(r"(.*?)(?:[.,](\d\d))?", found[1] or found[2]).groups("0")
    return float(f"{re.sub(r'[.,]', '', whole)}.{cents}")
