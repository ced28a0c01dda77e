"""The real process, over TLS."""

import contextlib
import json
import shutil
import signal
import socket
import ssl
import threading

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from hypothesis import given
from hypothesis import strategies as st

from certs.pki import parse_certificates
from tests.testbed.objects import container, ours, pod, review
from tests.testbed.processes import eventually, run
from tests.testbed.webhook import InProcess, issue, served

GOOD = json.dumps(review(pod())).encode()


@pytest.fixture(scope="module")
def webhook(tmp_path_factory):
    with served(issue(tmp_path_factory.mktemp("certs"))) as running:
        yield running


@pytest.mark.parametrize(
    ("body", "content_type", "status", "cause"),
    [
        (GOOD, "text/plain", 415, "application/json"),
        (b'{"request": "SECRET', "application/json", 400, "not JSON"),
        (b"[" * 100_000, "application/json", 400, "not JSON"),
        (b"[]", "application/json", 400, "not an AdmissionReview"),
        (GOOD.replace(b"k8s.io/v1", b"k8s.io/v1beta1"), "application/json", 400, "admission.k8s.io/v1"),
        (GOOD.replace(b'"uid"', b'"id"'), "application/json", 400, "request.uid"),
    ],
    ids=["content type", "broken", "nested", "no review", "old version", "no uid"],
)
def test_bad_input_is_told_its_cause_and_the_next_review_is_unharmed(webhook, body, content_type, status, cause):
    answered, text = webhook.post(body, content_type)
    assert answered == status and cause in text
    assert "SECRET" not in text + webhook.process.log()
    assert ours(webhook.admit(pod()))["job"] == "train"


def test_nesting_that_the_parser_accepts_is_admitted(webhook):
    body = GOOD.replace(b'"containers"', b'"deep": ' + b"[" * 1000 + b"]" * 1000 + b', "containers"')
    assert "patch" in json.loads(webhook.post(body)[1])["response"]


def raw(webhook, text):
    connection = webhook.connect()
    connection.connect()
    connection.sock.sendall(text)
    return connection.sock


def head(length):
    return b"POST /mutate HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % length


def test_a_body_over_7_mib_is_refused_before_it_is_sent_and_one_under_is_read(webhook):
    with raw(webhook, head(8 * 2**20)) as connection:
        assert b" 413 " in connection.recv(1000)
    assert ours(webhook.admit(pod("big", container(gpus=1, args=["x" * 6 * 2**20]))))["job"] == "big"


def test_stalled_clients_hold_up_nobody_and_are_dropped(webhook):
    with contextlib.ExitStack() as stack:
        no_handshake = stack.enter_context(socket.create_connection(("127.0.0.1", webhook.port), 15))
        half_header = stack.enter_context(raw(webhook, b"POST /mutate HTTP/1.1\r\nHo"))
        half_bodies = [stack.enter_context(raw(webhook, head(100) + b"{")) for _ in range(50)]
        assert ours(webhook.admit(pod()))["job"] == "train"
        assert all(b" 408 " in each.recv(1000) for each in half_bodies)
        for silent in (no_handshake, half_header):
            with contextlib.suppress(ConnectionResetError):
                assert silent.recv(1000) == b""


ANY_BODY_WEBHOOK = InProcess()


@given(
    st.binary(max_size=40)
    | st.builds(lambda at, junk: GOOD[:at] + junk + GOOD[at + 1 :], st.integers(0, len(GOOD)), st.binary(max_size=3))
)
def test_any_body_is_refused_or_allowed_but_never_denied(body):
    response = ANY_BODY_WEBHOOK.client.post("/mutate", data=body, content_type="application/json")
    assert response.status_code == 400 or response.get_json()["response"]["allowed"] is True
    assert ANY_BODY_WEBHOOK.count("fault") == 0


def served_serial(webhook, ca):
    with contextlib.closing(webhook.connect(ca)) as connection:
        connection.connect()
        return int(connection.sock.getpeercert()["serialNumber"], 16)


def serial_in(folder):
    return parse_certificates((folder / "tls.crt").read_bytes())[0].serial_number


def test_a_swapped_secret_volume_is_served_with_no_failed_review_and_a_bad_pair_is_not(tmp_path):
    first, second, broken, mount = issue(tmp_path / "1"), issue(tmp_path / "2"), tmp_path / "3", tmp_path / "mount"
    both = tmp_path / "both.crt"
    both.write_bytes((first / "ca.crt").read_bytes() + (second / "ca.crt").read_bytes())
    shutil.copytree(first, broken)
    shutil.copy(second / "tls.key", broken)
    mount.mkdir()
    for name in ("tls.crt", "tls.key"):
        (mount / name).symlink_to(f"..data/{name}")

    def swap_to(folder):
        (mount / "..new").symlink_to(folder)
        (mount / "..new").rename(mount / "..data")

    swap_to(first)
    statuses, stop = [], threading.Event()
    with served(mount) as webhook:

        def load():
            while not stop.is_set():
                statuses.append("started")
                statuses[-1] = webhook.post(GOOD, ca=both)[0]

        thread = threading.Thread(target=load)
        thread.start()
        try:
            swap_to(second)
            eventually(lambda: served_serial(webhook, both) == serial_in(second))
            swap_to(broken)
            eventually(lambda: webhook.metrics().value("webhook_certificate_load_failures_total") == 1)
            (broken / "tls.crt").write_bytes((first / "tls.crt").read_bytes()[:200])
            eventually(lambda: "no whole PEM certificate" in webhook.process.log())
        finally:
            stop.set()
            thread.join()
        assert served_serial(webhook, both) == serial_in(second)
        assert webhook.metrics().one("webhook_certificate_expiry_timestamp_seconds").labels == {
            "serial": f"{serial_in(second):x}"
        }
    assert set(statuses) == {200}


@pytest.mark.parametrize("form", [serialization.PrivateFormat.PKCS8, serialization.PrivateFormat.TraditionalOpenSSL])
@pytest.mark.parametrize("algorithm", ["rsa", "ec"])
def test_an_operators_own_key_is_served_in_any_usual_form(webhook, algorithm, form):
    key = rsa.generate_private_key(65537, 2048) if algorithm == "rsa" else ec.generate_private_key(ec.SECP384R1())
    like = parse_certificates((webhook.folder / "tls.crt").read_bytes())[0]
    builder = x509.CertificateBuilder(
        like.subject,
        like.subject,
        key.public_key(),
        x509.random_serial_number(),
        like.not_valid_before_utc,
        like.not_valid_after_utc,
    )
    names = like.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    own = (
        builder.add_extension(names, critical=False).sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    )
    key_pem = key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
    for name, content in (("tls.key", key_pem), ("tls.crt", own), ("ca.crt", own)):
        (webhook.folder / name).write_bytes(content.replace(b"\n", b"\r\n"))
    eventually(lambda: served_serial(webhook, None) == serial_in(webhook.folder))
    assert webhook.post(GOOD)[0] == 200


def test_after_sigterm_it_is_unready_and_answers_until_the_drain_is_over(tmp_path):
    with served(issue(tmp_path), "--drain=3s") as webhook:
        webhook.process.send_signal(signal.SIGTERM)
        eventually(lambda: webhook.probe("/readyz") == (503, "shutting down\n"))
        with raw(webhook, head(len(GOOD)) + GOOD) as connection:
            assert b"Connection: close" in connection.recv(4000)
        assert webhook.process.wait(30) == 0
        assert all(json.loads(line)["level"] == "info" for line in webhook.process.log().splitlines())


def test_plain_http_on_the_tls_port_gets_no_answer(webhook):
    with (
        socket.create_connection(("127.0.0.1", webhook.port), 15) as plain,
        contextlib.suppress(ConnectionResetError, ssl.SSLError),
    ):
        plain.sendall(head(len(GOOD)) + GOOD)
        assert b"HTTP" not in plain.recv(1000)
    assert webhook.post(GOOD)[0] == 200


@pytest.mark.parametrize(
    ("flags", "variables", "cause"),
    [
        ((), {}, "tls.crt: No such file"),
        (("--listen", "8443"), {}, "not HOST:PORT"),
        ((), {"GPULEDGER_SIDECAR_IMAGE": "x", "GPULEDGER_SIDECAR_CPU": "lots"}, "--sidecar-cpu is 'lots'"),
        (("--cert-secret", "s"), {}, "needs --webhook-configuration"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, flags, variables, cause):
    done = run("gpuledger-webhook", "--cert-dir", tmp_path, *flags, **variables)
    assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr
