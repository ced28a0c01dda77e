"""Flask without the work that one route, no cookies and no redirects do not need."""

from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.types import WSGIEnvironment

from flask import Flask, Request, Response
from flask.sessions import NullSession, SessionInterface
from flask.typing import ResponseReturnValue
from werkzeug.routing import MapAdapter


class _NoSessions(SessionInterface):
    _none = NullSession()

    def open_session(self, app: Flask, request: Request) -> NullSession:
        return self._none


class WholeResponse(Response):
    """Of bytes, and with headers that need no mending."""

    def get_wsgi_response(self, environ: WSGIEnvironment) -> tuple[Iterable[bytes], str, list[tuple[str, str]]]:
        return self.response, self.status, list(self.headers)  # type: ignore[return-value]


class LeanFlask(Flask):
    """For views that are not coroutines. It reads neither the host nor the query."""

    session_interface = _NoSessions()

    def create_url_adapter(self, request: Request | None) -> MapAdapter | None:
        if request is None:
            return None
        return MapAdapter(self.url_map, "webhook", "/", "", "https", request.path, request.method)

    def ensure_sync(self, func: Callable[..., Any]) -> Callable[..., Any]:
        return func

    # Flask looks for hooks through its proxies, at a cost, even where there are none.
    @property
    def _has_hooks(self) -> bool:
        return bool(
            self.url_value_preprocessors
            or self.before_request_funcs
            or self.after_request_funcs
            or self.teardown_request_funcs
        )

    def preprocess_request(self, *context: Any) -> ResponseReturnValue | None:
        return super().preprocess_request(*context) if self._has_hooks else None

    def process_response(self, *context_and_response: Any) -> Any:
        return super().process_response(*context_and_response) if self._has_hooks else context_and_response[-1]

    def do_teardown_request(self, *context_and_error: Any) -> None:
        if self._has_hooks:
            super().do_teardown_request(*context_and_error)
