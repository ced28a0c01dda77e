"""The Flask app: `POST /mutate`."""

import logging
from collections.abc import Callable

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException

from webhook import review
from webhook.advice import Adviser
from webhook.given_up import GivenUpLookups
from webhook.lean_flask import LeanFlask, WholeResponse, body_of
from webhook.lookups import View, WouldWaitError
from webhook.metrics import Metrics
from webhook.mutation import Cluster, Settings, mutate
from webhook.patch import difference

log = logging.getLogger(__name__)

# The server first calls the app on its event loop. If the app answers WOULD_WAIT, it calls again from a thread, with
# the time.monotonic() by which to give up on direct reads under this WSGI key.
DEADLINE_KEY = "gpuledger.deadline"
WOULD_WAIT = 503
_JSON = "application/json"


def create_app(
    view: Callable[[float | None], Cluster], settings: Settings, metrics: Metrics, adviser: Adviser | None = None
) -> Flask:
    app, given_up = LeanFlask(__name__, static_folder=None), GivenUpLookups(metrics)

    def refuse(message: str, status: int) -> Response:
        metrics.reviews["bad_request"].inc()
        return Response(message + "\n", status, content_type="text/plain; charset=utf-8")

    @app.errorhandler(HTTPException)
    def plain_error(error: HTTPException) -> Response:
        return refuse(f"{error.name}; send an AdmissionReview to POST /mutate", error.code or 400)

    @app.post("/mutate")
    def mutate_route() -> Response:
        environ = request.environ
        if environ.get("CONTENT_TYPE") != _JSON and request.mimetype != _JSON:
            return refuse("the content type must be application/json", 415)
        try:
            asked = review.parse(body_of(environ))
        except review.BadReviewError as error:
            return refuse(str(error), 400)
        try:
            cluster = view(environ.get(DEADLINE_KEY))
            done = mutate(asked, cluster, settings)
            if isinstance(cluster, View) and cluster.given_up:
                done.warnings.extend(given_up.warnings(cluster.given_up, asked.namespace))
            if adviser:
                done.warnings.extend(adviser.warnings(asked))
            patch = difference(asked.obj, done.obj)
            answer = review.allow(asked.uid, patch, done.warnings)
            outcome = "injected" if done.injected else "patched" if patch else "unchanged"
        except WouldWaitError:
            return Response(status=WOULD_WAIT)
        except Exception:
            log.exception("admitted a %.40s unchanged after a fault (review %.40s)", asked.kind, asked.uid)
            answer, outcome = review.allow(asked.uid), "fault"
        metrics.reviews[outcome].inc()
        return WholeResponse(answer, content_type=_JSON)

    return app
