import io

import pytest
from flask import request

from webhook.lean_flask import LeanFlask, body_of


@pytest.mark.parametrize("hook", ["before_request", "after_request", "teardown_request", "url_value_preprocessor"])
def test_a_hook_that_someone_adds_still_runs(hook):
    app, calls = LeanFlask(__name__), []
    app.get("/")(lambda: "answer")

    def note(*given):
        calls.append(hook)
        return given[0] if hook == "after_request" else None

    getattr(app, hook)(note)
    assert (app.test_client().get("/").text, calls) == ("answer", [hook])


def test_a_remembered_route_answers_only_for_its_own_app_path_and_method():
    def client_of(name):
        app = LeanFlask(__name__)
        app.post("/<path>")(lambda path: f"{name} {request.view_args.pop('path')}")
        return app.test_client()

    one, other = client_of("one"), client_of("other")
    answers = [client.post(path).text for client, path in ((one, "/a"), (one, "/a"), (one, "/b"), (other, "/a"))]
    assert answers == ["one a", "one a", "one b", "other a"]
    assert [one.get("/a").status_code, one.post("/a/b").status_code] == [405, 404]


def test_another_servers_stream_is_read_no_further_than_its_length():
    assert body_of({"wsgi.input": io.BytesIO(b"this and the next"), "CONTENT_LENGTH": "4"}) == b"this"


def test_a_forms_files_are_still_closed():
    app, files = LeanFlask(__name__), []
    app.post("/")(lambda: files.append(request.files["sent"]) or "")
    app.test_client().post("/", data={"sent": (io.BytesIO(b"text"), "name")})
    assert files[0].closed
