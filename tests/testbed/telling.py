"""A receiver of notices on loopback, and the telling step on a Rig, with its couriers driven by hand."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest.mock import Mock

from prometheus_client import CollectorRegistry, generate_latest

from gpuledger.cluster.client import Client
from gpuledger.controller.telling.courier import NoticeMetrics
from gpuledger.controller.telling.events import Events
from gpuledger.controller.telling.lifecycle import TellingPolicy
from gpuledger.controller.telling.teller import Teller
from tests.testbed.processes import Scrape


@contextlib.contextmanager
def receiver():
    """`answer` takes a body and gives a status. `taken` has the bodies that got 200, and `requests` has every try."""
    own = SimpleNamespace(answer=lambda body: 200, headers={}, taken=[], requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = own.answer(body)
            own.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
            own.taken += [body] * (status == 200)
            self.send_response(status)
            for name, value in own.headers.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        own.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield own
        finally:
            server.shutdown()


class Telling:
    """It takes the place of any telling step that the rig had, as a new controller would."""

    def __init__(self, rig, *destinations, **policy):
        self.rig, self.events, self.is_leading, self._registry = rig, [], True, CollectorRegistry()
        self.api = Client(Mock())
        self.api.create = lambda kind, event: self.events.append(event)
        events = Events(SimpleNamespace(reader=self.api, turn=lambda: self.api))
        rest = events, destinations, lambda: self.is_leading, NoticeMetrics(self._registry)
        self.teller = Teller(rig.book, rig.policy.rules, TellingPolicy(**policy), *rest)
        rig.steps[:] = [self.teller]
        rig.book.wait_until_stored = lambda *_: self.store()

    def store(self):
        book = self.rig.book
        while unwritten := book.next_unwritten(0):
            book.note_stored(unwritten[0], book.get(unwritten[0]))

    def deliver(self):
        """Until each courier would pause. Returns the pauses."""
        self.store()
        return [next(filter(None, iter(each.go_round, None))) for each in self.teller.couriers]

    def metrics(self):
        return Scrape(generate_latest(self._registry))


def told(rig, job="lm"):
    return [each.cleared_by or each.kind for each in rig.status(job).notices]


def idle_job(rig):
    job, pod = rig.start_job("lm")
    rig.run(90)
    assert told(rig) == ["opened"]
    return job, pod


def work(rig, pod, seconds):
    process = rig.node.run(rig.node.a, pod, "main", 0.2, 1.0)
    rig.run(seconds)
    rig.node.end(process.pid)
