"""Kubeconfigs, URLs and busy servers, as kubectl takes them. No message holds a secret."""

import base64
import json
import socket
import socketserver
import threading

import pytest
import yaml

from gpuledger.cluster import retries
from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.http import Endpoint
from gpuledger.errors import GpuledgerError
from tests.testbed.api import api_of, kubeconfig
from tests.testbed.objects import pod, stored
from tests.testbed.processes import free_port

SECRET = "s3cret"


@pytest.fixture
def api(serve):
    """Its `headers` are those of the last request."""

    def answer(request):
        answer.headers = request.headers
        return 200, {"path": request.path}

    answer.url = serve(answer)
    return answer


def config_of(tmp_path, url, user=None, **cluster):
    kubeconfig(tmp_path / "k", url, user=user)
    config = yaml.safe_load((tmp_path / "k").read_text())
    config["clusters"][0]["cluster"] |= cluster
    return config


def client_of(tmp_path, content):
    (path := tmp_path / "k").write_bytes(content if isinstance(content, bytes) else yaml.safe_dump(content).encode())
    return Client(connect(str(path)))


def basic(pair):
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


FORMS = {
    "UTF-16": lambda config: yaml.safe_dump(config).encode("utf-16"),
    "UTF-16, big-endian, with CRLF": lambda it: (
        ("\ufeff" + yaml.safe_dump(it)).replace("\n", "\r\n").encode("utf-16-be")
    ),
    "UTF-8 with a mark": lambda config: json.dumps(config).encode("utf-8-sig"),
    "JSON with tabs": lambda config: json.dumps(config, indent="\t").encode(),
    "a trailing ---": lambda config: f"---\n{yaml.safe_dump(config)}---\n".encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_is_read_in_each_form_that_kubectl_reads(tmp_path, api, form):
    client = client_of(tmp_path, FORMS[form](config_of(tmp_path, api.url, {"token": SECRET})))
    client.get_path("/api")
    assert (api.headers["Authorization"], client.namespace) == (f"Bearer {SECRET}", "team-a")


def test_a_file_of_comments_adds_nothing_and_a_relative_path_starts_at_its_own_file(tmp_path, api, monkeypatch):
    (folder := tmp_path / "other").mkdir()
    (folder / "token").write_text(SECRET + "\n")
    (folder / "users").write_text("users: [{name: test, user: {tokenFile: token}}]\nclusters: null")
    (tmp_path / "comments").write_text("# nothing yet\n")
    files = tmp_path / "comments", folder / "users", kubeconfig(tmp_path / "k", api.url, user={"token": "later"})
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files)))
    Client(connect()).get_path("/api")
    assert api.headers["Authorization"] == f"Bearer {SECRET}"


def test_it_acts_as_the_user_that_the_file_names(tmp_path, api):
    user = {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"acme.io/project": ["x", "y"]}}
    client_of(tmp_path, config_of(tmp_path, api.url, user)).get_path("/api")
    sent = [(name, value.encode("latin-1").decode()) for name, value in api.headers.items() if "Impersonate" in name]
    assert sent == [
        ("Impersonate-User", "zoë"),
        ("Impersonate-Uid", "7"),
        *(("Impersonate-Group", each) for each in "ab"),
        *(("Impersonate-Extra-acme.io%2Fproject", each) for each in "xy"),
    ]


@pytest.mark.parametrize(
    ("users", "cause"),
    [
        (f"- name: test\n  user:\n  token: {SECRET}", r"users\[0\].token belongs under `user:`"),
        (f"- name: test\n  user:\n    token: {SECRET}\n   extra: 1", "not valid YAML, at line"),
        (f"- name: test\n  user: {SECRET}", r"users\[0\].user must be a map"),
        (f"- name: test\n  user:\n  - token: {SECRET}", r"users\[0\].user must be a map"),
        (f"  name: test\n  user: {{token: {SECRET}}}", "users must be a list"),
        (f"- name: test\n- name: test\n  user: {{token: {SECRET}}}", "the name of an earlier one"),
        (f"- {SECRET}", r"users\[0\] must be a map"),
        (f"- name: test\n  user: {{token: [{SECRET}]}}", "token must be a string"),
        (f'- name: test\n  user: {{token: "{SECRET}\\nmore"}}', "one line"),
        (f"- name: test\n  user: {{token: {SECRET}, as-groups: [admins]}}", "no `as`"),
        (f"- name: test\n  user: {{exec: {{args: [{SECRET}]}}}}", "missing key 'command'"),
    ],
)
def test_a_fault_in_the_file_is_named_and_not_quoted(tmp_path, api, users, cause):
    rest = {key: value for key, value in config_of(tmp_path, api.url).items() if key != "users"}
    with pytest.raises(GpuledgerError, match=cause) as raised:
        client_of(tmp_path, f"{yaml.safe_dump(rest)}users:\n{users}\n".encode()).get_path("/api")
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "htp://me:s3cret@127.0.0.1:PORT",
        "http:/me:s3cret@127.0.0.1:PORT",
        "me:s3cret@127.0.0.1:PORT",
        "http://me:s3cret@[127.0.0.1:PORT",
        "http://me:s3cret@127.0.0.1:port",
        "http://me:s3cret/x@127.0.0.1:PORT",
        "http://me:1#s3cret@127.0.0.1:PORT",
        "http://me:s3cret.127.0.0.1",
        "http://me:s3cret@",
        "http://me:s3cret@127.0.0.1:PORT/?token=s3cret",
    ],
)
@pytest.mark.parametrize("place", ["flag", "server", "proxy-url"])
def test_no_error_shows_a_urls_password(tmp_path, url, place):
    url = url.replace("PORT", closed := str(free_port()))

    def ask():
        if place == "flag":
            return Endpoint(url).fetch("/")
        return client_of(tmp_path, config_of(tmp_path, f"http://127.0.0.1:{closed}", **{place: url})).get_path("/api")

    with pytest.raises(GpuledgerError) as raised:
        ask()
    assert SECRET not in str(raised.value)


def test_a_password_is_decoded_for_a_server_and_for_a_proxy(tmp_path, api):
    url = api.url.replace("//", "//me:p%40ss%C3%A9@")
    Endpoint(url).fetch("/")
    assert api.headers["Authorization"] == basic("me:p@ssé")
    config = config_of(tmp_path, "http://api.invalid", **{"proxy-url": url})
    assert client_of(tmp_path, config).get_path("/api") == {"path": "http://api.invalid/api"}
    assert api.headers["Proxy-Authorization"] == basic("me:p@ssé")


def test_a_socks_proxy_is_given_the_servers_name(tmp_path, api):
    asked = []

    class Socks(socketserver.StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\5\0")
            asked.append(self.rfile.read(self.rfile.read(5)[4] + 2)[:-2])
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            with socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2]))) as server:
                server.sendall(self.request.recv(65536))
                self.wfile.write(server.makefile("rb").read())

    with socketserver.TCPServer(("127.0.0.1", 0), Socks) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        through = {"proxy-url": f"socks5://127.0.0.1:{proxy.server_address[1]}"}
        assert client_of(tmp_path, config_of(tmp_path, "http://api.invalid", **through)).get_path("/api")
    assert asked == [b"api.invalid"]


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(retries, "time", type("Clock", (), {"sleep": (taken := []).append}))
    return taken


def busy_at_first(answer, times, retry_after):
    refused = {}

    def guarded(request):
        refused[request.path] = refused.get(request.path, 0) + 1
        if refused[request.path] > times:
            return answer(request)
        end = request.end_headers
        request.end_headers = lambda: (request.send_header("Retry-After", retry_after), end())
        return 429, {"message": "Too many requests, please try again later."}

    return guarded


def test_a_command_waits_as_a_busy_api_server_asks(cli, serve, tmp_path, pauses):
    url = serve(busy_at_first(api_of([stored(pod("patient"))]), 2, "3"))
    assert cli("top", "job", "--kubeconfig", kubeconfig(tmp_path / "k", url)).rows[1][0] == "patient"
    assert set(pauses) == {3}


@pytest.mark.parametrize(("retry_after", "waits"), [("1", 5), ("20", 1), ("3600", 0)])
def test_it_does_not_wait_for_ever(cli, serve, tmp_path, pauses, retry_after, waits):
    url = serve(busy_at_first(api_of([]), 100, retry_after))
    shown = cli("top", "job", "--kubeconfig", kubeconfig(tmp_path / "k", url))
    assert (shown.status, len(pauses)) == (1, waits) and "Too many requests" in shown.err


def test_a_daemons_client_does_not_wait(serve, tmp_path, pauses):
    with pytest.raises(ApiError):
        Client(connect(kubeconfig(tmp_path / "k", serve(busy_at_first(api_of([]), 1, "1"))))).get_path("/apis")
    assert pauses == []
