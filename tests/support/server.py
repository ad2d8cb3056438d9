"""A web server on the loopback address, which serves a folder, keeps a log, and misbehaves on request."""

import contextlib
import re
import ssl
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

PIECE = 1 << 16
# What would send a test elsewhere, or give it the user's token. Empty is as good as unset.
OUTSIDE = (
    "http_proxy https_proxy HTTPS_PROXY all_proxy ALL_PROXY no_proxy NO_PROXY HF_TOKEN HUGGING_FACE_HUB_TOKEN "
    "HF_TOKEN_PATH HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_HUB_OFFLINE TRANSFORMERS_OFFLINE HF_HUB_DOWNLOAD_TIMEOUT "
    "HF_HUB_DISABLE_IMPLICIT_TOKEN"
)


@dataclass
class Request:
    number: int  # from 0
    target: str  # as it was sent
    headers: dict[str, str]
    port: int  # the client's, which tells connections apart
    sent: int = 0  # bytes of the body

    @property
    def path(self) -> str:
        return unquote(urlsplit(self.target).path)

    @property
    def span(self) -> range:
        match = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"])
        assert match
        return range(int(match[1]), int(match[2]) + 1)


@dataclass
class Reply:
    """By default, the range that was asked for of the file that was asked for."""

    status: int | None = None  # with `body`, in place of a file
    body: bytes = b""
    headers: dict[str, str | None] = field(default_factory=dict)  # None leaves one out
    file: Path | None = None
    ranges: bool = True
    chunked: bool = False
    most: int | None = None  # the longest range that it gives
    drop_after: int | None = None  # bytes of the body
    stall: bool = False  # in place of dropping
    hangs_up: bool = False  # with no answer at all


def redirect(location: str, status: int = 302, **headers: str) -> Reply:
    return Reply(status, b"moved", {"Location": location, **{name.replace("_", "-"): v for name, v in headers.items()}})


class Server(ThreadingHTTPServer):
    """Set `script` to choose each reply."""

    request_queue_size = 64

    def __init__(self, folder: Path, tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.folder = folder
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.script: Callable[[Request], Reply | None] = lambda request: None
        self.log: list[Request] = []
        self.lock = threading.Lock()
        self.stalled, self.closing = threading.Event(), threading.Event()

    @property
    def sent(self) -> int:
        return sum(request.sent for request in self.log)

    def env(self, **more: str) -> dict[str, str]:
        """Makes this server the hub, with an empty cache."""
        hub = {"HF_ENDPOINT": self.url, "HF_HOME": str(self.folder / "hf-home"), "TMPDIR": str(self.folder)}
        return dict.fromkeys(OUTSIDE.split(), "") | hub | more


@contextlib.contextmanager
def serve(folder: Path, tls: ssl.SSLContext | None = None) -> Iterator[Server]:
    with Server(folder, tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError, ssl.SSLError):  # the client has seen enough
            super().handle()

    def do_GET(self) -> None:
        with self.server.lock:
            request = Request(len(self.server.log), self.path, dict(self.headers), self.client_address[1])
            self.server.log.append(request)
            reply = self.server.script(request) or Reply()
        file = reply.file or self.server.folder / request.path.lstrip("/")
        if reply.hangs_up:
            self.close_connection = True
        elif reply.status or not file.is_file():
            self._start(reply.status or 404, {"Content-Length": str(len(reply.body))}, reply)
            self.wfile.write(reply.body)
        else:
            self._send_file(request, reply, file)

    def _start(self, status: int, headers: dict[str, str], reply: Reply) -> None:
        self.send_response_only(status)
        for name, value in ({"Date": self.date_time_string()} | headers | reply.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()

    def _send_file(self, request: Request, reply: Reply, file: Path) -> None:
        facts = file.stat()
        span = range(facts.st_size)
        headers = {"ETag": f'"{facts.st_mtime_ns}-{facts.st_size}"'}
        if reply.ranges:
            span = span[request.span.start : request.span.stop][: reply.most]
            headers["Content-Range"] = f"bytes {f'{span[0]}-{span[-1]}' if span else '*'}/{facts.st_size}"
        headers |= {"Transfer-Encoding": "chunked"} if reply.chunked else {"Content-Length": str(len(span))}
        self._start((206 if span else 416) if reply.ranges else 200, headers, reply)

        wanted = span[: reply.drop_after]
        with file.open("rb") as source:
            source.seek(span.start)
            while piece := source.read(min(PIECE, len(wanted) - request.sent)):
                request.sent += len(piece)
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if reply.chunked else piece)
        if wanted != span:
            self.close_connection = True
            if reply.stall:
                self.server.stalled.set()
                self.server.closing.wait()
        elif reply.chunked:
            self.wfile.write(b"0\r\n\r\n")
