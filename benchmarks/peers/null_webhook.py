"""gpuledger's own server and Flask, answering "allowed" and nothing else.

Arguments: a certificate folder and a port. With PATCH set, it sends that fixed patch too.
"""

import asyncio
import os
import sys
from pathlib import Path

import orjson
import uvloop
from flask import Flask, Response, request

from gpuledger.daemon import Address
from webhook import review
from webhook.metrics import Metrics
from webhook.server import Gateway, Listener
from webhook.tls import ServingCertificate

app = Flask(__name__)
PATCH = orjson.loads(os.environ.get("PATCH", "[]"))


@app.post("/mutate")
def allow() -> Response:
    uid = orjson.loads(request.get_data())["request"]["uid"]
    return Response(review.allow(uid, PATCH), content_type="application/json")


async def serve(folder: Path, port: int) -> None:
    metrics = Metrics()
    certificate = ServingCertificate(folder, metrics)
    certificate.refresh()
    await Listener(Gateway(app, metrics).handle).start(Address("127.0.0.1", port), certificate.listener_context)
    await asyncio.Event().wait()


uvloop.run(serve(Path(sys.argv[1]), int(sys.argv[2])))
