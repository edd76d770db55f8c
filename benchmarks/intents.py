"""Two small intent classifiers, trained on the CSV that $INTENTS_TRAIN names (text, category)."""

import csv
import functools
import itertools
import math
import os
import re
from collections import Counter, defaultdict


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def words(text):
    return re.findall(r"[a-z0-9']+", text.lower())


def words_and_pairs(text):
    return words(text) + [f"{a} {b}" for a, b in itertools.pairwise(["^", *words(text), "$"])]


@functools.cache
def trained(features, smoothing):
    """Multinomial naive Bayes: for each intent, the log chance of a feature, seen or unseen."""
    counts = defaultdict(Counter)
    for row in read_rows(os.environ["INTENTS_TRAIN"]):
        counts[row["category"]].update(features(row["text"]))
    known = set().union(*counts.values())
    model = {}
    for intent, own in counts.items():
        whole = own.total() + smoothing * len(known)
        seen = {feature: math.log((count + smoothing) / whole) for feature, count in own.items()}
        model[intent] = seen, math.log(smoothing / whole)
    return known, model


def classify(text, features, smoothing):
    known, model = trained(features, smoothing)
    given = [feature for feature in features(text) if feature in known]

    def likelihood(intent):
        seen, unseen = model[intent]
        return sum(seen.get(feature, unseen) for feature in given)

    return {"category": max(model, key=likelihood)}


def by_words(input):
    return classify(input["text"], words, 1)


def by_word_pairs(input):
    return classify(input["text"], words_and_pairs, 0.1)
