"""A scripted HTTP server on loopback."""

import contextlib
import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: Message
    json: object
    client_port: int
    # For a script that writes the reply itself.
    stream: object


def reply(body="", status=200, **headers):
    """Text is sent as it is, and anything else as JSON."""
    if not isinstance(body, str):
        body, headers = json.dumps(body), {"Content_Type": "application/json", **headers}
    data = body.encode()
    named = {**headers, "Content_Length": len(data)}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in named.items())
    return f"HTTP/1.1 {status} Scripted\r\n{lines}\r\n".encode() + data


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, self.headers, body, self.client_address[1], self.wfile)
        requests, script = self.server.requests, self.server.script
        requests.append(request)
        step = script[min(len(requests), len(script)) - 1]
        self.close_connection = True
        with contextlib.suppress(ConnectionError):
            if answer := step(request) if callable(step) else step:
                self.wfile.write(answer)
                self.close_connection = False


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def serving(*script):
    """Each step answers one request, and the last repeats.

    A step is a `reply`, a function from a `Request` to one, or None, which hangs up.
    """
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.script, server.requests = script, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
