"""A target for each way of calling a model. Each is named by its case, and ends with "billing"."""

import asyncio
import inspect
import os

import anthropic
import litellm
import openai
from google import genai
from google.genai import types
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

URL = os.environ["PROVIDER"]
KEY = "key-from-a-vault"
OPENAI = {"base_url": f"{URL}/v1", "api_key": KEY, "max_retries": 0}
GPT, CLAUDE, GEMINI = "gpt-4o-mini", "claude-haiku-4-5", "gemini-2.5-flash"
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
USAGE = {"stream": True, "stream_options": {"include_usage": True}}

gpt, async_gpt = openai.OpenAI(**OPENAI), openai.AsyncOpenAI(**OPENAI)
claude = anthropic.Anthropic(base_url=URL, api_key=KEY, max_retries=0)
async_claude = anthropic.AsyncAnthropic(base_url=URL, api_key=KEY, max_retries=0)
gemini = genai.Client(api_key=KEY, http_options={"base_url": URL})


def lookup(order: int) -> str:
    """Finds an order."""
    return "shipped"


def user(text):
    return [{"role": "user", "content": text}]


def openai_chat(text):
    return gpt.chat.completions.create(model=GPT, messages=user(text)).choices[0].message.content


async def openai_chat_stream_async(text):
    stream = await async_gpt.chat.completions.create(model=GPT, messages=user(text), **USAGE)
    return "".join([c.choices[0].delta.content or "" async for c in stream if c.choices])


def openai_chat_stream_tools(text):
    tools = [{"type": "function", "function": {"name": "lookup", "parameters": SCHEMA}}]
    list(gpt.chat.completions.create(model=GPT, messages=user(text), tools=tools, **USAGE))
    result = {"role": "tool", "tool_call_id": "t1", "content": "shipped"}
    reply = gpt.chat.completions.create(model=GPT, messages=[*user(text), result], tools=tools)
    return reply.choices[0].message.content


async def openai_responses_tools_async(text):
    asked = {"model": GPT, "tools": [{"type": "function", "name": "lookup", "parameters": SCHEMA}]}
    first = await async_gpt.responses.create(input=user(text), **asked)
    result = {"type": "function_call_output", "call_id": "t1", "output": "shipped"}
    turns = [*user(text), *first.output, result]
    return (await async_gpt.responses.create(input=turns, **asked)).output_text


def openai_responses_stream(text):
    stream = gpt.responses.create(model=GPT, instructions="Be brief.", input=text, stream=True)
    return "".join(getattr(event, "delta", "") for event in stream)


def openai_embeddings(text):
    reply = gpt.embeddings.create(model="text-embedding-3-small", input=text)
    return reply.data[0].embedding == [0.5, 0.25] and "billing"


def anthropic_stream_tools(text):
    asked = {
        "model": CLAUDE,
        "max_tokens": 9,
        "tools": [{"name": "lookup", "input_schema": SCHEMA}],
    }
    with claude.messages.stream(messages=user(text), **asked) as stream:
        first = stream.get_final_message()
    result = [{"type": "tool_result", "tool_use_id": "t1", "content": "shipped"}]
    turns = [*user(text), {"role": "assistant", "content": first.content}, *user(result)]
    return claude.messages.create(messages=turns, **asked).content[0].text


async def anthropic_stream_async(text):
    asked = {"model": CLAUDE, "max_tokens": 9, "system": "Be brief.", "messages": user(text)}
    async with async_claude.messages.stream(**asked) as stream:
        return await stream.get_final_text()


def gemini_tools(text):
    config = types.GenerateContentConfig(tools=[lookup], system_instruction="Be brief.")
    return gemini.models.generate_content(model=GEMINI, contents=text, config=config).text


def gemini_stream(text):
    stream = gemini.models.generate_content_stream(model=GEMINI, contents=text)
    return "".join(chunk.text for chunk in stream)


async def gemini_async(text):
    return (await gemini.aio.models.generate_content(model=GEMINI, contents=text)).text


async def gemini_stream_async(text):
    stream = await gemini.aio.models.generate_content_stream(model=GEMINI, contents=text)
    return "".join([chunk.text async for chunk in stream])


def litellm_openai(text):
    reply = litellm.completion(GPT, user(text), api_base=f"{URL}/v1", api_key=KEY)
    return reply.choices[0].message.content


async def litellm_anthropic_async(text):
    reply = await litellm.acompletion(f"anthropic/{CLAUDE}", user(text), api_base=URL, api_key=KEY)
    return reply.choices[0].message.content


async def litellm_stream_async(text):
    stream = await litellm.acompletion(GPT, user(text), api_base=f"{URL}/v1", api_key=KEY, **USAGE)
    return "".join([c.choices[0].delta.content or "" async for c in stream if c.choices])


def langchain_batch(text):
    return ChatOpenAI(model=GPT, **OPENAI).batch([text, f"{text} again"])[0].content


async def pydantic_ai_tools_async(text):
    model = OpenAIChatModel(GPT, provider=OpenAIProvider(openai_client=async_gpt))
    return (await Agent(model, tools=[lookup]).run(text)).output


async def run(input):
    target = globals()[input]
    if inspect.iscoroutinefunction(target):
        return await target(input)
    return await asyncio.to_thread(target, input)
