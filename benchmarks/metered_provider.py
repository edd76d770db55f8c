"""Runs a command against a rate-limited provider, and prints what that took.

    python metered_provider.py LIMITS COMMAND...

LIMITS is a JSON object of `Provider`'s fields. The command finds the URL in $OPENAI_BASE_URL.
The last line holds the seconds, the CPU seconds, and the calls that were paid for and refused.
"""

import asyncio
import json
import os
import random
import sys
import time
from dataclasses import dataclass

USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


@dataclass
class Provider:
    """Speaks OpenAI's chat API. It says "billing", unless the prompt ends in a 9."""

    latency_s: float = 0
    # Calls a second, of which one second's worth may come at once. 0 is no limit.
    rate: float = 0
    # What its headers state, by the minute: "requests", "tokens" or nothing.
    states: str = ""
    # The sigma of a log-normal latency.
    spread: float = 0
    paid: int = 0
    refused: int = 0

    def __post_init__(self):
        self._allowance = self.rate
        self._filled_at = time.monotonic()
        self._random = random.Random(0)

    def _admits(self):
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._filled_at) * self.rate, self.rate)
        self._filled_at = now
        if self.rate and self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    def _limit_headers(self):
        if not self.states:
            return {}
        each = USAGE["total_tokens"] if self.states == "tokens" else 1
        used = self.rate - self._allowance
        return {
            f"x-ratelimit-limit-{self.states}": round(60 * self.rate * each),
            f"x-ratelimit-remaining-{self.states}": round((60 * self.rate - used) * each),
            f"x-ratelimit-reset-{self.states}": f"{round(1000 * used / self.rate)}ms",
        }

    async def _answer(self, request):
        is_admitted = self._admits()
        headers = self._limit_headers()
        if not is_admitted:
            self.refused += 1
            error = {"message": "Too many requests", "code": "rate_limit_exceeded"}
            return 429, headers | ({"retry-after": 1} if self.states else {}), {"error": error}
        self.paid += 1
        factor = self._random.lognormvariate(-(self.spread**2) / 2, self.spread)
        await asyncio.sleep(self.latency_s * factor)
        prompt = request["messages"][-1]["content"]
        prompt = prompt if isinstance(prompt, str) else prompt[-1]["text"]
        said = {"role": "assistant", "content": "other" if prompt.endswith("9") else "billing"}
        reply = {"id": "c", "object": "chat.completion", "created": 1, "model": request["model"]}
        reply["choices"] = [{"index": 0, "message": said, "finish_reason": "stop"}]
        return 200, headers, {**reply, "usage": USAGE}

    async def serve(self, reader, writer):
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                length = int(head.partition(b"content-length:")[2].split()[0])
                request = json.loads(await reader.readexactly(length))
                status, headers, reply = await self._answer(request)
                body = json.dumps(reply)
                headers |= {"content-type": "application/json", "content-length": len(body)}
                lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                writer.write(f"HTTP/1.1 {status} -\r\n{lines}\r\n{body}".encode())
        except (ConnectionError, asyncio.IncompleteReadError):
            writer.close()


async def main(limits, *command):
    provider = Provider(**json.loads(limits))
    server = await asyncio.start_server(provider.serve, "127.0.0.1", 0, backlog=4096)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    env = {**os.environ, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "dummy"}
    started = time.perf_counter()
    code = await (await asyncio.create_subprocess_exec(*command, env=env)).wait()
    seconds = time.perf_counter() - started
    times = os.times()
    cpu_s = times.children_user + times.children_system
    print(f"\n{seconds} {cpu_s} {provider.paid} {provider.refused}")
    return code


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
