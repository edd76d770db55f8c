"""The work that every tool is given: one target, four field checks, every tenth answer wrong."""

import json
import os
import time

LATENCY_S = float(os.environ.get("LATENCY_MS", 0)) / 1000
CONCURRENCY = int(os.environ.get("CONCURRENCY", 1))
PADDING = "x" * int(os.environ.get("OUTPUT_PADDING", 0))
EXPECTED = {
    "category": "billing",
    "confidence": ">= 0.8",
    "tags": {"$contains": "refund"},
    "reply.language": {"$oneOf": ["en", "en-GB"]},
}
# The same four checks, for tools that have no matchers.
CHECKS = {
    "category": lambda output: output["category"] == "billing",
    "confidence": lambda output: output["confidence"] >= 0.8,
    "tags": lambda output: "refund" in output["tags"],
    "language": lambda output: output["reply"]["language"] in ("en", "en-GB"),
}
_MISTAKES = [
    ("category", "shipping"),
    ("confidence", 0.41),
    ("tags", ["invoice"]),
    ("reply", {"language": "de"}),
]


def make_cases(count, expected=EXPECTED):
    text = "I was charged twice and would like a refund. Ticket {}"
    return [
        {"id": f"case-{n:05}", "input": {"text": text.format(n)}, "expected": expected}
        for n in range(count)
    ]


def read_cases():
    with open("tickets.jsonl") as lines:
        return list(map(json.loads, lines))


def passes_among(count):
    return count - count // 10


def _triage(ticket):
    tens, units = divmod(int(ticket["text"].split()[-1]), 10)
    output = {"category": "billing", "confidence": 0.93, "tags": ["refund", "invoice"]}
    output["reply"] = {"language": ("en", "en-GB")[units % 2]}
    if units == 9:
        output.update([_MISTAKES[tens % 4]])
    if PADDING:
        output["text"] = PADDING + ticket["text"]
    return output


def triage(ticket):
    if LATENCY_S:
        time.sleep(LATENCY_S)
    return _triage(ticket)


async def triage_async(ticket):
    if LATENCY_S:
        import asyncio

        await asyncio.sleep(LATENCY_S)
    return _triage(ticket)
