"""Serves the front end and its view models, to this machine alone."""

import contextlib
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs

from pytest_cefeval.errors import CefError, InputError
from pytest_cefeval.reports.html.pages import served_page
from pytest_cefeval.reports.rows import encode_json
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.viewer.views import Query, Views

_LOOPBACK = "127.0.0.1"
# Another site can point its own name at this machine, but its requests then carry that name.
_HOSTS = (_LOOPBACK, "localhost")
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Viewer(ThreadingHTTPServer):
    """Listens from the moment that it is made. Port 0 is any free one."""

    def __init__(self, opened: OpenedStore, port: int) -> None:
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except OSError as error:
            raise InputError(f"cannot listen on port {port}: {error.strerror}") from None
        self.url = f"http://{_LOOPBACK}:{self.server_port}/"
        views = Views(opened)
        self.routes: dict[str, Callable[[Query], Any]] = {
            "/api/store": views.store,
            "/api/summary": views.summary,
            "/api/page": views.page,
            "/api/run": views.run,
            "/api/words": views.words,
        }


class _Handler(BaseHTTPRequestHandler):
    """Any method but GET is refused by the base class."""

    server: Viewer

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        # The port is not checked, since a tunnel may change it.
        if self.headers.get("Host", "").lower().partition(":")[0] not in _HOSTS:
            self._refuse(HTTPStatus.FORBIDDEN, f"open {self.server.url} instead")
        elif path == "/":
            self._reply(HTTPStatus.OK, "text/html", served_page())
        elif view := self.server.routes.get(path):
            try:
                body = encode_json(view(parse_qs(query)))
            except InputError as error:
                self._refuse(HTTPStatus.BAD_REQUEST, str(error))
            except CefError as error:
                self._refuse(HTTPStatus.BAD_GATEWAY, str(error))
            else:
                self._reply(HTTPStatus.OK, "application/json", body)
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "there is no such page")

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self._reply(status, "text/plain", reason.encode(errors="replace"))

    def _reply(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        with contextlib.suppress(ConnectionError):  # The tab was closed meanwhile.
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
