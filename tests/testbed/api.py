"""A read-only API server with fixed objects, and readers, on loopback: for the CLI's tests that need no lab."""

import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import yaml

from gpuledger.workloads import kinds

KINDS = [each for each in (*vars(kinds).values(), *kinds.JOB_KINDS.values()) if isinstance(each, kinds.Kind)]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256  # with the default of 5, a burst of connections waits a second


@contextlib.contextmanager
def serving(answer, certificates=None):
    """`answer` takes the request and gives a status and a body. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self)
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates / "tls.crt", certificates / "tls.key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"{'https' if certificates else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


def _is_selected(obj, query):
    wanted = [each.partition("=") for each in query.get("labelSelector", [""])[0].split(",") if each]
    return all(obj["metadata"].get("labels", {}).get(key) == value for key, _, value in wanted)


def api_of(objects, token=None):
    def answer(request):
        if token and request.headers["Authorization"] != f"Bearer {token}":
            return 401, {"message": "Unauthorized"}
        url = urlsplit(request.path)
        parts = url.path.strip("/").split("/")
        if parts == ["apis"]:
            return 200, {"groups": [{"name": each["apiVersion"].partition("/")[0]} for each in objects]}
        group, rest = (parts[1], parts[3:]) if parts[0] == "apis" else ("", parts[2:])
        namespace, plural = (rest[1], rest[2:]) if len(rest) > 2 else (None, rest)
        of_group = [kind for kind in KINDS if kind.group == group]
        if not plural:
            return 200, {"resources": [{"name": kind.plural} for kind in of_group]}
        (kind,) = {each for each in of_group if each.plural == plural[0]}
        items = [
            each for each in objects if kind.is_of(each) and namespace in (None, each["metadata"].get("namespace"))
        ]
        if plural[1:]:
            return next(((200, each) for each in items if each["metadata"]["name"] == plural[1]), (404, {}))
        version = "/".join(parts[1:3]) if group else "v1"
        return 200, {
            "apiVersion": version,
            "items": [each for each in items if _is_selected(each, parse_qs(url.query))],
        }

    return answer


def kubeconfig(path, url, name="test", namespace="team-a", user=None):
    config = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": url}}],
        "users": [{"name": name, "user": user or {}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
    }
    path.write_text(yaml.safe_dump(config))
    return str(path)
