import contextlib
import functools
import json
import os
import sys
from types import SimpleNamespace

import pytest
import typer.main

from gpuledger.cli.main import main
from gpuledger.reader.export.exposition import render
from tests.testbed.api import api_of, kubeconfig, serving
from tests.testbed.simulated import Node

_built_once = functools.cache(typer.main.get_command)  # building it takes about as long as a small command


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def node(tmp_path):
    """Two cards, time-sliced four ways."""
    return Node(tmp_path)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process, with no cluster unless a flag names one."""
    for name in [name for name in os.environ if name.startswith(("GPULEDGER_", "PROMETHEUS_", "KUBERNETES_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.setenv("ARENA_CONFIG", os.devnull)
    monkeypatch.setattr(typer.main, "get_command", _built_once)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpuledger", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        rows = [line.split() for line in out.splitlines()]
        return SimpleNamespace(status=ended.value.code, out=out, err=err, rows=rows, json=lambda: json.loads(out))

    return call


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(serving(*arguments))


@pytest.fixture
def connect(serve, tmp_path, monkeypatch):
    """Puts these objects behind KUBECONFIG, and these readers behind GPULEDGER_READER."""

    def to(objects, *readers):
        if objects is not None:
            monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path / "kubeconfig", serve(api_of(objects))))
        urls = [serve(lambda request, reader=reader: (200, render(reader))) for reader in readers]
        monkeypatch.setenv("GPULEDGER_READER", " ".join(urls))

    return to
