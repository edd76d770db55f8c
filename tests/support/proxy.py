"""An HTTP proxy on loopback that counts, delays and spoils requests to an S3 server."""

import asyncio
import contextlib
import threading
from dataclasses import dataclass
from urllib.parse import urlsplit

# What `Proxy.fault` may return, besides None (pass it on) and a whole `reply(...)`.
HANG = "never answer"
DROP = "hang up before the server sees the request"
LOSE_REPLY = "hang up after the server has acted"
CUT_REPLY = "hang up before the last byte of the reply"


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes

    def encode(self):
        lines = [f"{name}: {value}\r\n" for name, value in self.headers.items()]
        return f"{self.method} {self.target} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + self.body


def reply(status, body=b"", **headers):
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}Content-Length: {len(body)}\r\n\r\n".encode() + body


def s3_error(status, code, message="injected"):
    return reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())


class Proxy:
    """`fault(request)` decides each request's fate; `requests` logs (method, target)."""

    def __init__(self, upstream, delay_s=0.0):
        self.fault = self.answer
        self.delay_s = delay_s
        self.requests = []
        self._upstream = urlsplit(upstream)
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)

    def __enter__(self):
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def answer(self, request):
        """The fate of a request that no test spoils."""
        return None

    def spoil_next(self, *faults, method="PUT"):
        pending = list(faults)
        self.fault = lambda request: (
            pending.pop(0) if pending and request.method == method else self.answer(request)
        )

    async def _run(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024)
        self.endpoint = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self._ready.set()
        await self._stop.wait()
        server.close()

    async def _serve(self, reader, writer):
        with (
            contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError),
            contextlib.closing(writer),
        ):
            from_server, to_server = await asyncio.open_connection(
                self._upstream.hostname, self._upstream.port
            )
            with contextlib.closing(to_server):
                while await self._exchange(reader, writer, from_server, to_server):
                    pass

    async def _exchange(self, reader, writer, from_server, to_server):
        head, headers = await _read_head(reader)
        method, target, _ = head.decode().split(" ", 2)
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        request = Request(method, target, headers, body)
        self.requests.append((method, target))
        fault = self.fault(request)
        await asyncio.sleep(self.delay_s)
        if fault == HANG:
            await reader.read()
        if fault in (HANG, DROP):
            return False
        if isinstance(fault, bytes):
            writer.write(fault)
            return True
        to_server.write(request.encode())
        answer, headers = await _read_head(from_server)
        if method != "HEAD":
            answer += await _read_body(from_server, headers)
        # MinIO hangs up after a 412 without saying so. Unsaid, it would spoil the next request.
        is_last = answer.startswith(b"HTTP/1.1 412") or headers.get("connection") == "close"
        if is_last:
            answer = answer.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
        if fault != LOSE_REPLY:
            writer.write(answer[:-1] if fault == CUT_REPLY else answer)
        return fault is None and not is_last


async def _read_head(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    fields = (line.partition(":") for line in head.decode().split("\r\n")[1:-2])
    return head, {name.lower(): value.strip() for name, _, value in fields}


async def _read_body(reader, headers):
    if headers.get("transfer-encoding") != "chunked":
        return await reader.readexactly(int(headers.get("content-length", 0)))
    body, size = b"", None
    while size != 0:
        line = await reader.readline()
        size = int(line, 16)
        body += line + await reader.readexactly(size + 2)
    return body
