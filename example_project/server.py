"""The workflow behind a URL.

python server.py &
pytest --cef-dataset triage --cef-target http://127.0.0.1:8765/
"""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import triage


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        ticket = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(triage.run(ticket)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def listen(port):
    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    listen(8765).serve_forever()
