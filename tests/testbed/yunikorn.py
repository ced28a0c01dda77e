"""YuniKorn's REST API, after pkg/webservice of yunikorn-core: its field names, omitted empty fields, and its 404."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

PARTITION = "/ws/v1/partition/default/"


def queue(name, guaranteed=None, maximum=None, children=()):
    given = {"guaranteedResource": guaranteed, "maxResource": maximum, "children": list(children)}
    optional = {
        key: {"nvidia.com/gpu": value} if isinstance(value, int) else value for key, value in given.items() if value
    }
    return {"queuename": name, "status": "Active", "partition": "default", "isLeaf": not children, **optional}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.removeprefix(PARTITION)
        server.asked.append(path)
        server.answering.wait()
        applications = {
            name: {"applicationID": name, "partition": "default", "queueName": placed, "applicationState": "Running"}
            for name, placed in server.applications.items()
        }
        body = applications.get(unquote(path.removeprefix("application/")))
        body = {"queues": server.root, "applications/active": list(applications.values())}.get(path, body)
        status = server.failing or (404 if body is None else 200)
        if status != 200:
            body = {"status_code": status, "message": "Application not found", "description": "Application not found"}
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json; charset=UTF-8")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode() + b"\n")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def yunikorn(applications=None, root=None, address=("127.0.0.1", 0)):
    with ThreadingHTTPServer(address, _Handler) as server:
        server.applications, server.root = applications or {}, root or queue("root")
        server.asked, server.failing, server.answering = [], 0, threading.Event()
        server.answering.set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()
