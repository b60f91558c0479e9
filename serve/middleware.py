"""Middleware for every request: authentication, size and load limits, and latency metrics."""

import asyncio
import secrets
import time
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .metrics import Metrics
from .settings import BODY_SECONDS, MAX_BODY_BYTES, MAX_OPEN_BYTES, MAX_OPEN_REQUESTS, ServeSettings, is_loopback

_SMALL_BODY = MAX_OPEN_BYTES // MAX_OPEN_REQUESTS  # a flood of large requests does not keep these out
_PUBLIC = {"/health", "/ready", "/docs", "/openapi.json"}
_MODEL_ROUTES = {"/predict", "/feedback", "/v1/embeddings", "/rerank"}


def error_response(status: int, detail: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    return JSONResponse({"detail": detail, "message": detail}, status, headers)  # the openai client shows "message"


def overloaded() -> Response:
    return error_response(503, "The server is overloaded. Try again in a moment.")


class RequestGuard:
    def __init__(self, app: ASGIApp, settings: ServeSettings, metrics: Metrics) -> None:
        self._app, self._settings, self._metrics = app, settings, metrics
        self._on_loopback, self._open = is_loopback(settings.host), 0
        self._open_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status, received = time.perf_counter(), 500, 0

        async def receive_and_count() -> Message:
            nonlocal received
            message = await receive()
            size = len(message.get("body", b""))
            received, self._open_bytes = received + size, self._open_bytes + size
            return message

        async def send_and_record(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        self._open += 1
        try:
            body = self._check(scope) or await self._read_body(receive_and_count)
            if isinstance(body, Response):
                await body(scope, receive, send_and_record)
            else:
                await self._app(scope, _replay(body, receive), send_and_record)
        finally:
            self._open, self._open_bytes = self._open - 1, self._open_bytes - received
            route = scope["path"] if scope["path"] in _MODEL_ROUTES else "other"
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - start)

    def _check(self, scope: Scope) -> Response | None:
        headers, path, settings = Headers(scope=scope), scope["path"], self._settings
        admin_token = settings.admin_token or settings.token
        is_admin = _has_token(headers, admin_token)
        if scope["method"] not in ("GET", "HEAD") and path.startswith("/tasks"):
            if not admin_token:
                return error_response(403, "To change models, start the server with BERTFORGE_ADMIN_TOKEN set.")
            if not is_admin:
                return error_response(401, "Changing models needs the header Authorization: Bearer TOKEN.")
        # To stop DNS rebinding, a request without a token must use a local host name, even on loopback.
        local = self._on_loopback and not settings.token and is_loopback(_host(headers))
        if not (local or path in _PUBLIC or is_admin or _has_token(headers, settings.token)):
            return error_response(401, "Send the server's BERTFORGE_TOKEN in the header Authorization: Bearer TOKEN.")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return _too_large()
        content_type = headers.get("content-type", "").split(";")[0].lower()
        if path in _MODEL_ROUTES and scope["method"] == "POST" and "application/json" not in content_type:
            return error_response(415, "Send JSON, with the header Content-Type: application/json.")
        return overloaded() if self._open > MAX_OPEN_REQUESTS and scope["method"] != "GET" else None

    async def _read_body(self, receive: Receive) -> bytes | Response:
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while True:
                    message = await receive()
                    body += message.get("body", b"")
                    if len(body) > MAX_BODY_BYTES:
                        return _too_large()
                    if len(body) > _SMALL_BODY and self._open_bytes > MAX_OPEN_BYTES:
                        return overloaded()
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            return error_response(408, f"The request did not arrive within {BODY_SECONDS} seconds.")


def _has_token(headers: Headers, token: str | None) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if not token or scheme.lower() != "bearer":
        return False
    return secrets.compare_digest(given.encode("latin-1"), token.encode())


def _host(headers: Headers) -> str:
    try:
        return urlsplit(f"//{headers.get('host', '')}").hostname or ""
    except ValueError:
        return ""


def _too_large() -> Response:
    return error_response(413, f"A request is limited to {MAX_BODY_BYTES:,} bytes. Send fewer or shorter texts.")


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
