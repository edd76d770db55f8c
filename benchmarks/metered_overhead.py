"""What tracing costs: CPU for each call, memory as traces grow, and imports when there is no call.

python benchmarks/metered_overhead.py
"""

import statistics

import bench
import metered

# Opens no socket, so that little but the SDK and the tracing is timed.
CPU_APP = """
import httpx2, openai

REPLY = {
    "model": "gpt-4o-mini",
    "choices": [{"message": {"role": "assistant", "content": "A reply of some length. " * 20}}],
    "usage": {"prompt_tokens": 500, "completion_tokens": 120},
}
transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=REPLY))
client = openai.OpenAI(api_key="dummy-key", http_client=httpx2.Client(transport=transport))

def run(text):
    for n in range(CALLS):
        messages = [{"role": "user", "content": f"{n} " + "A prompt of some length. " * 80}]
        client.chat.completions.create(model=MODEL, messages=messages)
    return "billing"
"""
LARGE_APP = metered.SYNC_APP.replace("request(text))", 'request("word " * WORDS + text))')
NO_MODEL_APP = """
import sys

def run(text):
    loaded = {"httpx", "httpx2", "aiohttp", "genai_prices", "pytest_cefeval.tracing.calls"}
    assert not loaded & set(sys.modules)
    return "billing"
"""
RUN = "pytest -q --cef-dataset=tickets.jsonl --cef-target=app:run"


def measure(app, cases, passes, options=""):
    """CPU seconds, and the peak megabytes."""
    with bench.fresh() as place:
        place.write("app.py", app)
        place.write_cases(metered.cases(cases))
        timing = place.time(metered.against({}, f"{RUN} {options}"))
        place.check_saved("cefeval", cases, passes)
    return float(timing.output.split()[-3]), timing.megabytes


def added_cpu_ms(cases, calls):
    """A request that names no model is not a model call, and so is not traced."""

    def cpu_s(is_seen, count):
        app = CPU_APP if is_seen else CPU_APP.replace("MODEL", "7")
        app += f"MODEL = 'gpt-4o-mini'\nCALLS = {calls}\n"
        return measure(app, count, count, "--cef-concurrency=1")[0]

    seen, unseen = (cpu_s(is_seen, cases + 1) - cpu_s(is_seen, 1) for is_seen in (True, False))
    return (seen - unseen) / (cases * calls) * 1000


def main():
    for cases, calls in ((200, 10), (2000, 1)):
        added = statistics.median(added_cpu_ms(cases, calls) for _ in range(3))
        print(f"calls in a run: {calls}; {added:.2f} ms of CPU a call, with storing the trace")
    for cases in (100, 1000, 3000):
        app = f"{LARGE_APP}\nWORDS = 40_000\n"
        _, megabytes = measure(app, cases, cases - cases // 10, "--cef-concurrency=8")
        print(f"{cases // 5} MB of traces: {megabytes:.0f} MB of memory")
    measure(NO_MODEL_APP, 10, 10)
    print("with no model call, no HTTP client or table of prices is imported")


if __name__ == "__main__":
    main()
