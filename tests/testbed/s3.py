"""A real S3 server on loopback: SeaweedFS."""

import contextlib
import json
import os
import socket

import botocore.session

from tests.testbed.processes import eventually, running

BUCKET, KEY, SECRET = "ledger", "made-up-key", "made-up-secret"


def variables(endpoint, key=KEY, secret=SECRET):
    """With these, botocore looks for nothing beyond the endpoint: no AWS, no metadata address and no profile."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "*",
    }


def use(monkeypatch, endpoint, **keys):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in variables(endpoint, **keys).items():
        monkeypatch.setenv(name, value)


def client(endpoint):
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    return botocore.session.get_session().create_client("s3", "us-east-1", endpoint_url=endpoint, **keys)


@contextlib.contextmanager
def served(folder, monkeypatch):
    """Yields its URL, once it has the bucket. This process and its children are pointed at it."""
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with contextlib.ExitStack() as stack:
        ports = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    flags = (
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.raftHashicorp",
        "-master.electionTimeout=500ms",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=32",
        "-s3",
        f"-s3.config={folder}/s3.json",
        "-s3.port.iceberg=0",
        f"-s3.localSocket={folder}/s3.sock",
        f"-filer.localSocket={folder}/filer.sock",
        *(f"-{name}={port}" for name, port in ports.items()),
    )
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    use(monkeypatch, endpoint)
    with running("weed", "server", *flags):
        eventually(lambda: socket.create_connection(("127.0.0.1", ports["s3.port"])).close(), 90)
        client(endpoint).create_bucket(Bucket=BUCKET)
        yield endpoint
