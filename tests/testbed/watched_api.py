"""The API server of `api.py`, with changes, watches and faults."""

import contextlib
import copy
import json
import threading
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from tests.testbed.api import KINDS, _is_selected, _Server
from tests.testbed.proxying import ProxyingApi


class WatchedApi:
    """`asked` has a verb and a plural for each request. `fault` takes those, and may give a status and headers."""

    def __init__(self, objects=(), pods=None, stores=None):
        self.objects, self.version, self.asked = [], 1, []
        self.pods, self.stores = pods or {}, stores or {}
        self.fault = lambda verb, plural: None
        self.oldest = 0  # a watch from before it has expired
        self.is_mute = False  # a watch sends nothing, not even its end
        self._events, self._cuts, self._changed = [], 0, threading.Condition()
        self.put(*objects)

    def _tell(self, what, obj):
        def place(each):
            return each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]

        with self._changed:
            self.version += 1
            obj = copy.deepcopy(obj)
            obj["metadata"]["resourceVersion"] = str(self.version)
            others = [each for each in self.objects if place(each) != place(obj)]
            self.objects = sorted([*others, obj] if what != "DELETED" else others, key=self._stored_as)
            self._events.append((self.version, {"type": what, "object": obj}))
            self._changed.notify_all()

    @staticmethod
    def _stored_as(obj):
        return f"{obj['metadata'].get('namespace', '')}/{obj['metadata']['name']}"

    def put(self, *objects):
        for each in objects:
            self._tell("MODIFIED", each)

    def delete(self, *objects):
        for each in objects:
            self._tell("DELETED", each)

    def cut(self):
        """Breaks the connection of every watch."""
        with self._changed:
            self._cuts += 1
            self._changed.notify_all()

    def restore(self, objects):
        """As from a backup, with an earlier version."""
        with self._changed:
            self.objects, self.version, self._events = objects, 1, []
            self.cut()

    def count(self, verb, plural=None):
        return sum(each == verb and plural in (None, of) for each, of in self.asked)

    def _stream(self, request, path, query):
        def send(data):
            request.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

        def is_wanted(obj):
            (kind,) = {each for each in KINDS if each.is_of(obj)}
            in_scope = "namespaces" not in path[:-1] or obj["metadata"].get("namespace") == path[-2]
            return kind.plural == path[-1] and kind.group in ("", path[1]) and in_scope and _is_selected(obj, query)

        sent, end = int(query["resourceVersion"][0]), time.monotonic() + int(query["timeoutSeconds"][0])
        with self._changed:
            cuts = self._cuts
            request.send_response(200)
            request.send_header("Transfer-Encoding", "chunked")
            request.end_headers()
            if sent < self.oldest:
                send(b'{"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}\n')
            while cuts == self._cuts and (self.is_mute or (time.monotonic() < end and sent >= self.oldest)):
                for version, event in () if self.is_mute else self._events:
                    if version > sent and is_wanted(event["object"]):
                        send(json.dumps(event).encode() + b"\n")
                sent = sent if self.is_mute else max(sent, self.version)
                self._changed.wait(min(max(end - time.monotonic(), 0.05), 5))
            if cuts == self._cuts:
                send(b"")

    @staticmethod
    def _page(body, query, version):
        start, items = int(query.get("continue", [0])[0]), body.get("items", [])
        end = start + int(query.get("limit", [len(items)])[0])
        more = {"continue": str(end)} if end < len(items) else {}
        return body | {"items": items[start:end], "metadata": {"resourceVersion": version, **more}}

    def _answer(self, request):
        url = urlsplit(request.path)
        path, query = url.path.strip("/").split("/"), parse_qs(url.query)
        verbs = {"watch": "watch", "limit": "list", "resourceVersionMatch": "version"}
        verb = next((verb for key, verb in verbs.items() if key in query), "proxy" if "proxy" in path else "get")
        self.asked.append((verb, path[-1]))
        status, headers = self.fault(verb, path[-1]) or (200, {})
        if status != 200:
            body = {"message": f"answered {status}"}
        elif verb == "watch":
            return self._stream(request, path, query)
        elif verb == "version" and int(query["resourceVersion"][0]) > self.version:
            status, body = 504, {"message": "Timeout: Too large resource version"}
        else:
            with self._changed:
                version, api = str(self.version), ProxyingApi(self.objects, self.pods, self.stores)
            status, body = api(request)
            if verb in ("list", "version"):
                body = self._page(body, query, version)
        request.send_response(status)
        for name, value in headers.items():
            request.send_header(name, value)
        request.end_headers()
        return request.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    @contextlib.contextmanager
    def serving(self):
        """Yields its URL."""
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with contextlib.suppress(ConnectionError):
                    answer(self)

            def log_message(self, *_):
                pass

        with _Server(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                self.cut()
                server.shutdown()
