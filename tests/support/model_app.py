"""Copied into test projects: targets and a scorer on the `openai` SDK, with no glue."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import openai

client = openai.OpenAI()
TOOLS = [{"type": "function", "function": {"name": "lookup"}}]


def complete(text, model="gpt-4o-mini", **more):
    messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
    return client.chat.completions.create(model=model, messages=messages, **more).choices[0].message


def run(text, context):
    return complete(text, **context.params).content


def pipeline(text):
    """Its last step can be edited with $LAST_STEP."""
    draft = complete(f"Draft: {text}").content
    return complete(f"{os.environ.get('LAST_STEP', 'Polish')}: {draft} {text}").content


def with_a_tool(text):
    messages = [{"role": "user", "content": text}]
    asked = complete(messages, tools=TOOLS)
    result = {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": "shipped"}
    return complete([*messages, asked, result], tools=TOOLS).content


def agent(text):
    return [complete(f"Step {step}").content for step in range(1, 21)][-1]


def forgiving(text):
    try:
        return complete(text).content
    except openai.APIError:
        return "other"


def on_a_thread(text):
    with ThreadPoolExecutor() as pool:
        return pool.submit(complete, text).result().content


def crashing(text):
    return int(complete(text).content)


def hanging(text):
    complete(text)
    time.sleep(3600)


def second_opinion(case, output):
    return complete(f"Second opinion on {case.input}").content == output["output"]


def in_twenty_steps(text):
    return [complete(f"Step {step}: {text}").content for step in range(20)][-1]
