"""Serving a WSGI app from aiohttp's event loop, where a slow client costs nothing and holds up nobody."""

import asyncio
import io
import logging
import ssl
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from wsgiref.types import WSGIApplication

from aiohttp import web

from gpuledger.daemon import Address, listening_socket
from webhook.app import DEADLINE_KEY, WOULD_WAIT
from webhook.direct_reads import READ_BUDGET
from webhook.metrics import Metrics

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

# The API server takes 3 MiB, and a review of an UPDATE holds the object twice.
MAX_BODY_BYTES = 7 * 1024 * 1024
CLIENT_SECONDS = 3.0  # for the handshake, and again for the body; the API server itself gives up after 2
# Longer than the API server keeps an idle connection (90 s), so that we never close one as it sends a review.
_IDLE_SECONDS = 120.0
_FIRST_REQUEST_SECONDS = 5.0  # a connection that has sent no whole header by then is closed
_WAITERS = 128  # each review that waits for a read has a thread, which is made only when one is needed
# aiohttp's log of a malformed request quotes it.
_SILENT = logging.Logger("aiohttp", logging.CRITICAL + 1)


def _call(app: WSGIApplication, request: web.BaseRequest, body: bytes, deadline: float | None) -> web.Response:
    environ = {
        "REQUEST_METHOD": request.method,
        "PATH_INFO": request.path,
        "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        "CONTENT_LENGTH": str(len(body)),
        "SERVER_NAME": "gpuledger-webhook",
        "SERVER_PORT": "443",
        "wsgi.url_scheme": "https",
        "wsgi.input": io.BytesIO(body),
        "wsgi.input_terminated": True,  # the body is whole and within the limit, so Flask need not guard the stream
        "wsgi.errors": sys.stderr,
        DEADLINE_KEY: deadline,
    }
    started: list[Any] = []

    def start_response(status: str, headers: list[tuple[str, str]], exc_info: object = None) -> Any:
        started[:] = int(status[:3]), headers

    content = b"".join(app(environ, start_response))
    return web.Response(status=started[0], headers=started[1], body=content)


def _read_budget(timeout: str) -> float:
    """The API server says how long it will wait, in whole seconds. An answer after that annotates nothing."""
    return READ_BUDGET / 2 if timeout == "1s" else READ_BUDGET


class Gateway:
    """Reads a request under a deadline, then calls the app."""

    def __init__(self, app: WSGIApplication, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._waiters = ThreadPoolExecutor(_WAITERS, "review")
        self.draining = False

    def _refuse(self, status: int, message: str) -> web.Response:
        self._metrics.reviews["bad_request"].inc()
        response = web.Response(status=status, text=message + "\n")
        response.force_close()
        return response

    async def _body(self, request: web.BaseRequest) -> bytes | None:
        """None if it is too large."""
        if (request.content_length or 0) > MAX_BODY_BYTES:
            return None
        if request.content.is_eof():
            body = request.content.read_nowait()
            return body if len(body) <= MAX_BODY_BYTES else None
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        received = bytearray()
        async with asyncio.timeout(CLIENT_SECONDS):
            while chunk := await request.content.readany():
                received += chunk
                if len(received) > MAX_BODY_BYTES:
                    return None
        return bytes(received)

    async def handle(self, request: web.BaseRequest) -> web.Response:
        arrival = time.monotonic()
        try:
            body = await self._body(request)
        except TimeoutError:
            return self._refuse(408, f"the body did not arrive within {CLIENT_SECONDS:g} s")
        except (web.RequestPayloadError, ConnectionError):
            return self._refuse(400, "the body is cut short or wrongly encoded")
        if body is None:
            return self._refuse(413, "the body is larger than 7 MiB")
        response = _call(self._app, request, body, None)
        if response.status == WOULD_WAIT:
            deadline = arrival + _read_budget(request.query.get("timeout", ""))
            loop = asyncio.get_running_loop()
            response = await loop.run_in_executor(self._waiters, _call, self._app, request, body, deadline)
        if self.draining:  # moves the API server's connections to the other replicas, between two reviews
            response.force_close()
        self._metrics.seconds.observe(time.monotonic() - arrival)
        return response


class Listener:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._protocols = web.Server(self._handle, access_log=None, logger=_SILENT, keepalive_timeout=_IDLE_SECONDS)
        self._silent: dict[object, asyncio.TimerHandle] = {}

    def _accept(self) -> asyncio.Protocol:
        protocol = self._protocols()
        self._silent[protocol] = asyncio.get_running_loop().call_later(_FIRST_REQUEST_SECONDS, self._hang_up, protocol)
        return protocol

    def _hang_up(self, protocol: web.RequestHandler) -> None:
        del self._silent[protocol]
        protocol.force_close()

    def _handle(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        if timer := self._silent.pop(request.protocol, None):
            timer.cancel()
        return self._handler(request)

    async def start(self, address: Address, context: ssl.SSLContext | None = None) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            self._accept,
            sock=listening_socket(address),
            backlog=1024,
            ssl=context,
            ssl_handshake_timeout=CLIENT_SECONDS if context else None,
        )

    async def stop(self) -> None:
        self._server.close()
        self._protocols.pre_shutdown()
        await self._protocols.shutdown(CLIENT_SECONDS)
