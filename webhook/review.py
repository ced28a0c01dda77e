"""The AdmissionReview v1 envelope."""

from base64 import b64encode
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from gpuledger.workloads.objects import Json, mapping, text

_API_VERSION = "admission.k8s.io/v1"


class BadReviewError(Exception):
    """The body is not a review that can be answered. The message never quotes it."""


class Request(NamedTuple):
    uid: str
    group: str
    kind: str
    is_create: bool
    namespace: str
    username: str
    obj: Json


def parse(body: bytes) -> Request:
    try:
        review = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise BadReviewError(f"the body is not JSON: {error.msg}") from error
    if text(review, "apiVersion") != _API_VERSION or text(review, "kind") != "AdmissionReview":
        raise BadReviewError(f"the body is not an AdmissionReview of {_API_VERSION}")
    request = mapping(review, "request")
    if not (uid := text(request, "uid")):
        raise BadReviewError("the review has no request.uid")
    return Request(
        uid,
        text(request, "kind", "group"),
        text(request, "kind", "kind"),
        request.get("operation") == "CREATE" and not request.get("subResource"),
        text(request, "namespace"),
        text(request, "userInfo", "username"),
        mapping(request, "object"),
    )


def allow(uid: str, patch: Sequence[Json] = (), warnings: Sequence[str] = ()) -> bytes:
    """There is no way to deny: `failurePolicy: Ignore` would not rescue a denial."""
    response: Json = {"uid": uid, "allowed": True}
    if patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = b64encode(orjson.dumps(patch)).decode()
    if warnings:
        response["warnings"] = [f"gpuledger: {warning}" for warning in warnings]
    return orjson.dumps({"apiVersion": _API_VERSION, "kind": "AdmissionReview", "response": response})
