import pytest

from webhook.lean_flask import LeanFlask


@pytest.mark.parametrize("hook", ["before_request", "after_request", "teardown_request", "url_value_preprocessor"])
def test_a_hook_that_someone_adds_still_runs(hook):
    app, calls = LeanFlask(__name__), []
    app.get("/")(lambda: "answer")

    def note(*given):
        calls.append(hook)
        return given[0] if hook == "after_request" else None

    getattr(app, hook)(note)
    assert (app.test_client().get("/").text, calls) == ("answer", [hook])
