"""Flask without the work that one route, no cookies and no redirects do not need."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any
from wsgiref.types import WSGIEnvironment

from flask import Flask, Request, Response
from flask.sessions import NullSession, SessionInterface
from flask.typing import ResponseReturnValue
from werkzeug.routing import Map, MapAdapter, Rule
from werkzeug.wsgi import get_input_stream


class _NoSessions(SessionInterface):
    _none = NullSession()

    def open_session(self, app: Flask, request: Request) -> NullSession:
        return self._none


class _Request(Request):
    def close(self) -> None:
        """Only a form's files need closing, and looking for them costs more than this check."""
        if "files" in self.__dict__:
            super().close()


def body_of(environ: WSGIEnvironment) -> bytes:
    """Our own server has read it whole and within its limit, so it needs none of Werkzeug's guards."""
    stream = environ["wsgi.input"] if environ.get("wsgi.input_terminated") else get_input_stream(environ)
    return stream.read()


class WholeResponse(Response):
    """Of bytes, and with headers that need no mending."""

    def get_wsgi_response(self, environ: WSGIEnvironment) -> tuple[Iterable[bytes], str, list[tuple[str, str]]]:
        return self.response, self.status, list(self.headers)  # type: ignore[return-value]


class _Route(MapAdapter):
    """Of one path and method. Its rule is looked up once, since Flask takes no new route after the first request."""

    _found: tuple[Rule, Mapping[str, Any]] | None = None

    def match(self, *place: Any, **options: Any) -> Any:
        if place or options != {"return_rule": True}:
            return super().match(*place, **options)
        rule, values = self._found = self._found or super().match(return_rule=True)
        return rule, dict(values)


@lru_cache(maxsize=8)
def _route(rules: Map, path: str, method: str) -> _Route:
    return _Route(rules, "webhook", "/", "", "https", path, method)


class LeanFlask(Flask):
    """For views that are not coroutines. It reads neither the host nor the query."""

    session_interface, request_class = _NoSessions(), _Request

    def create_url_adapter(self, request: Request | None) -> MapAdapter | None:
        return None if request is None else _route(self.url_map, request.path, request.method)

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
