"""An HTTP proxy in front of a test's own server, which records requests and fails chosen ones."""

import http.client
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self
from urllib.parse import parse_qsl, unquote, urlsplit

# A status is answered in the server's place. `drop` hangs up before the server hears of the
# request, `lose` after it has acted, and `cut` halfway through its answer.
Failure = int | Literal["drop", "lose", "cut"]

_PER_CONNECTION = {"connection", "keep-alive", "transfer-encoding", "expect"}


@dataclass
class Request:
    method: str
    # The path and the query, as they were sent.
    target: str
    # With names in lower case.
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""

    @property
    def path(self) -> str:
        return unquote(self.target.partition("?")[0])

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Fault:
    how: Failure
    when: Callable[[Request], object]
    times: int | None
    hits: int = 0


def send(url: str, request: Request) -> Answer:
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
        headers = {name: value for name, value in request.headers.items() if _travels(name)}
        connection.request(request.method, request.target, request.body or None, headers)
        answer = connection.getresponse()
        headers = {name.lower(): value for name, value in answer.getheaders() if _travels(name)}
        return Answer(answer.status, answer.read(), headers)


def _travels(header: str) -> bool:
    return header.lower() not in _PER_CONNECTION


class Proxy(AbstractContextManager["Proxy"]):
    """Listens at `url`. `requests` has all that came, without their bodies."""

    def __init__(self, upstream: str, host: str = "127.0.0.1") -> None:
        self.upstream = upstream
        self.requests: list[Request] = []
        self._faults: list[Fault] = []
        self._lock = threading.Lock()
        self._server = _Server((host, 0), _Handler)
        self._server.proxy = self
        self.url = f"http://{host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def fail(
        self, how: Failure, when: Callable[[Request], object] = bool, times: int | None = None
    ) -> Fault:
        """Fails the next `times` requests for which `when` holds, or all until `heal`."""
        with self._lock:
            self._faults.append(Fault(how, when, times))
            return self._faults[-1]

    def heal(self) -> None:
        with self._lock:
            self._faults.clear()

    def answer(self, request: Request) -> Answer:
        return send(self.upstream, request)

    def admit(self, request: Request) -> Failure | None:
        with self._lock:
            self.requests.append(Request(request.method, request.target, dict(request.headers)))
            for fault in self._faults:
                if fault.hits != fault.times and fault.when(request):
                    fault.hits += 1
                    return fault.how
        return None


class _Server(ThreadingHTTPServer):
    proxy: Proxy
    request_queue_size = 256

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        request = Request(self.command, self.path, headers, self.rfile.read(length))
        failure = "drop" if len(request.body) < length else self.server.proxy.admit(request)
        if isinstance(failure, int):
            self.reply(Answer(failure))
        elif failure != "drop":
            answer = self.server.proxy.answer(request)
            if failure != "lose":
                self.reply(answer, len(answer.body) // 2 if failure == "cut" else None)
        if isinstance(failure, str):
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)

    def reply(self, answer: Answer, limit: int | None = None) -> None:
        self.send_response_only(answer.status)
        length = {"content-length": str(len(answer.body))}
        headers = length | answer.headers if self.command == "HEAD" else answer.headers | length
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body[:limit])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, format: str, *args: Any) -> None:
        pass
