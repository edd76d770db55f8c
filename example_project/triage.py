"""Ticket triage 1.4.0, the live version: it counts whole keywords."""

import re

KEYWORDS = {
    "billing": "refund charged charge invoice payment money subscription price receipt rechnung "
    "facture",
    "shipping": "parcel package delivery delivered tracking courier shipping address paket colis",
    "account": "password login account email username profile passwort",
    "technical": "crash crashes error bug slow app blank broken export",
}
TAGS = {
    "refund": r"refund|money back",
    "invoice": r"invoice|rechnung|facture",
    "cancellation": r"cancel",
    "security": r"hacked|stolen|someone else",
}
LANGUAGE_WORDS = {"de": "ich mein meine nicht ist und", "fr": "je mon ma pas est bonjour"}
URGENT = r"urgent|immediately|asap|hacked|stolen"
COMPLAINT = r"!|unacceptable|furious|ridiculous"
REPLIES = {
    "en": ("We are sorry about this. ", "Your ticket is with our {} team."),
    "de": ("Das tut uns leid. ", "Ihre Anfrage liegt bei unserem Team ({})."),
    "fr": ("Nous sommes désolés. ", "Votre demande est chez notre équipe ({})."),
}


def run(input):
    text = input["text"].lower()
    words = re.findall(r"\w+", text)
    votes = {name: sum(word in keys.split() for word in words) for name, keys in KEYWORDS.items()}
    amount = re.search(r"[$€£](\d+(?:\.\d\d)?)", text)
    return result(text, votes, float(amount[1]) if amount else None, tags_in(text))


def tags_in(text):
    return [tag for tag, pattern in TAGS.items() if re.search(pattern, text)]


def language_of(text):
    words = set(re.findall(r"\w+", text))
    known = (code for code, common in LANGUAGE_WORDS.items() if len(words & {*common.split()}) > 1)
    return next(known, "en")


def result(text, votes, amount, tags):
    """The workflow's Result, given each category's votes."""
    best = max(votes, key=votes.get)
    category = best if votes[best] else "other"
    language = language_of(text)
    apology, routing = REPLIES[language]
    opening = apology if re.search(COMPLAINT, text) else ""
    output = {
        "category": category,
        "confidence": round((votes[best] + 0.25) / (sum(votes.values()) + 0.5), 2),
        "priority": 1 if re.search(URGENT, text) else 2 if opening else 3,
        "tags": tags,
        "orders": [f"ORD-{number}" for number in re.findall(r"ord-?(\d+)", text)],
        "reply": {"language": language, "text": opening + routing.format(category)},
    }
    return output if amount is None else {**output, "amount": amount}
