"""YuniKorn's REST API, held to the captured replies: its field names, omitted empty fields, and its 404."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

PARTITION = "/ws/v1/partition/default/"
GPU = "nvidia.com/gpu"


def queue(name, guaranteed=None, maximum=None, children=()):
    given = {"guaranteedResource": guaranteed, "maxResource": maximum}
    limits = {key: {GPU: value} for key, value in given.items() if value is not None}
    place = {"parent": name.rpartition(".")[0], "partition": ""} if "." in name else {"partition": "default"}
    under = {"children": list(children)} if children else {}
    return {"queuename": name, "status": "Active", "isLeaf": not children, **place, **limits, **under}


def application(name, placed, state="Running", allocations=(), requests=(), submitted=None, finished=None):
    """Pods are given by UID, and times in seconds."""
    pods = {"allocations": allocations, "requests": requests}
    asks = {key: [{"allocationKey": uid, "applicationId": name} for uid in uids] for key, uids in pods.items() if uids}
    times = {key: at * 10**9 for key, at in (("submissionTime", submitted), ("finishedTime", finished)) if at}
    return (
        {"applicationID": name, "partition": "default", "queueName": placed, "applicationState": state} | asks | times
    )


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.removeprefix(PARTITION)
        server.asked.append(path)
        server.answering.wait()
        lists = {f"applications/{state}": listed for state, listed in server.listed.items()}
        active = [*server.listed["active"], *(application(*each) for each in server.applications.items())]
        body = {f"application/{each['applicationID']}": each for each in active}.get(unquote(path))
        body = (lists | {"queues": server.root, "applications/active": active}).get(path, body)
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
def yunikorn(applications=None, root=None, address=("127.0.0.1", 0), **listed):
    """`applications` are queues by id. `listed` are whole replies, by state."""
    with ThreadingHTTPServer(address, _Handler) as server:
        server.applications, server.root = applications or {}, root or queue("root")
        server.listed = {"active": [], "completed": [], "rejected": []} | listed
        server.asked, server.failing, server.answering = [], 0, threading.Event()
        server.answering.set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()
