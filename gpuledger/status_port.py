"""A port for metrics and probes."""

import gzip
import logging
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

log = logging.getLogger(__name__)

Pages = Mapping[str, Callable[[], tuple[int, bytes]]]  # by path: a status and a text


def serve_pages(listener: socket.socket, pages: Pages) -> ThreadingHTTPServer:
    *others, last = pages

    def not_found() -> tuple[int, bytes]:
        return 404, f"this port has {', '.join(others)} and {last}\n".encode()

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, body = pages.get(self.path.partition("?")[0], not_found)()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            if len(body) > 4096 and "gzip" in self.headers.get("Accept-Encoding", ""):
                body = gzip.compress(body, compresslevel=1)
                self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Scrapes are not logged."""

    class Server(ThreadingHTTPServer):
        def handle_error(self, request: object, client_address: object) -> None:
            if not isinstance(sys.exception(), OSError):  # a client that hangs up is not our fault
                log.exception("a request failed")

    server = Server(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    # Nothing stops it but the end of the process, so it need not wake to check.
    threading.Thread(target=server.serve_forever, args=(3600,), name="http", daemon=True).start()
    return server
