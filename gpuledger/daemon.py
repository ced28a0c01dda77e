"""What the long-running commands share: flags that read the environment, listening, and JSON logs.

They use argparse, not Typer, to keep the sidecar small.
"""

import argparse
import json
import logging
import os
import socket
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

from gpuledger import __version__
from gpuledger.durations import parse_duration
from gpuledger.errors import GpuledgerError
from gpuledger.workloads.conventions import Conventions, split_names

T = TypeVar("T")

_M_ARENA_MAX = -8  # malloc.h


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def listening_socket(where: Address) -> socket.socket:
    """With no host, every address of both families, since a cluster may have either."""
    both = not where.host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in where.host else socket.AF_INET
    try:
        return socket.create_server(where, family=family, dualstack_ipv6=both)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise GpuledgerError(f"cannot listen on {where}: {cause}") from error


def _with_message(parse: Callable[[str], T]) -> Callable[[str], T]:
    """argparse hides a ValueError's message, and shows an ArgumentTypeError's."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert


def parse_address(text: str) -> Address:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT or :PORT")
    return Address(host.strip("[]"), int(port))


address, duration = _with_message(parse_address), _with_message(parse_duration)


class Flags(argparse.ArgumentParser):
    """A parser on which `--some-flag` defaults to `GPULEDGER_SOME_FLAG`."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(epilog="Each flag is also an environment variable, GPULEDGER_<FLAG>.", **settings)
        self.add_argument("--version", action="version", version=__version__)

    def flag(self, name: str, help: str, default: str | None = None, **settings: Any) -> None:
        given = environment_value(name)
        choices = settings.get("choices")
        if given and choices and given not in choices:
            self.error(f"{_variable(name)} must be one of {', '.join(choices)}, not {given!r}")
        if given:
            settings.pop("required", None)
        shown = f"{help} (default: {default})" if default else help
        self.add_argument(name, default=given or default, help=shown, **settings)

    def switch(self, name: str, help: str) -> None:
        given = environment_value(name).lower()
        if given not in ("", "0", "false", "no", "1", "true", "yes"):
            self.error(f"{_variable(name)} must be true or false, not {given!r}")
        self.add_argument(name, action="store_true", default=given in ("1", "true", "yes"), help=help)

    def cluster_flags(self) -> None:
        self.flag("--kubeconfig", "kubeconfig file; else KUBECONFIG, ~/.kube/config, or the pod's service account")
        self.flag("--context", "kubeconfig context")

    def convention_flags(self) -> None:
        self.flag("--job-labels", "extra pod labels that name the job, comma-separated", "", type=split_names)
        self.flag("--queue-labels", "extra labels that name the queue", "", type=split_names)
        self.flag("--team-labels", "labels that name the team", "", type=split_names)
        self.flag("--user-labels", "extra labels and annotations that name the user", "", type=split_names)
        self.flag(
            "--non-job-owners", "extra kinds of owner that are no job, as KIND or KIND.GROUP", "", type=split_names
        )
        self.flag("--gpu-resources", "extra resource names and device classes that are GPUs", "", type=split_names)
        self.flag("--reservation-namespaces", "where KAI's reservation pods are", "", type=split_names)

    def log_flags(self) -> None:
        self.flag("--log-level", "least level to log", "info", choices=("debug", "info", "warning", "error"))


def conventions_of(options: argparse.Namespace) -> Conventions:
    return Conventions(**{each.name: getattr(options, each.name, ()) for each in fields(Conventions)})


def _variable(flag: str) -> str:
    return "GPULEDGER_" + flag.removeprefix("--").replace("-", "_").upper()


def environment_value(flag: str) -> str:
    return os.environ.get(_variable(flag), "")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info and record.exc_info[0]:
            # An exception's text can quote a pod, so only its type and place are logged.
            entry["error"] = record.exc_info[0].__name__
            entry["stack"] = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(record.exc_info[2])]
        return json.dumps(entry)


def use_one_heap() -> None:
    """glibc gives each thread a heap that never shrinks, and Python's threads gain nothing from that."""
    import ctypes

    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_ARENA_MAX, 1)


def start_logging(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    for ours in ("gpuledger", "webhook", "certs"):
        logging.getLogger(ours).setLevel(level.upper())
