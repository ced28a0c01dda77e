"""The `gpuledger-certs` command."""

import argparse
import re
import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from certs import pki
from certs.files import write_files
from certs.rotation import CA_CERT, CA_KEY, TLS_CERT, Policy, Renew, next_secret
from certs.store import Store
from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.daemon import Flags, duration, environment_value
from gpuledger.errors import GpuledgerError
from gpuledger.workloads.conventions import split_names


def add_lifetime_flags(flags: Flags) -> None:
    flags.flag("--leaf-lifetime", "life of the serving certificate", f"{Policy.leaf_lifetime.days}d", type=duration)
    flags.flag("--ca-lifetime", "life of the CA", f"{Policy.ca_lifetime.days}d", type=duration)


def policy_of(options: argparse.Namespace) -> Policy:
    limit = timedelta.max.days
    return Policy(*(timedelta(days=min(life / 86400, limit)) for life in (options.leaf_lifetime, options.ca_lifetime)))


def _expiry(data: dict[str, bytes]) -> str:
    return f"{pki.parse_certificates(data[TLS_CERT])[0].not_valid_after_utc:%Y-%m-%d %H:%M} UTC"


def _issue(options: argparse.Namespace) -> str:
    hosts = options.name or split_names(environment_value("--name"))
    if not hosts:
        raise GpuledgerError("give at least one --name, such as gpuledger-webhook.gpuledger.svc")
    for host in hosts:
        if not re.fullmatch(r"(\*\.)?[A-Za-z0-9_.-]{1,253}|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*", host):
            raise GpuledgerError(f"{host!r} is not a host name or an IP address")
    data = next_secret({}, [], hosts, policy_of(options), datetime.now(UTC))
    del data[CA_KEY]  # nothing else is ever signed with it
    write_files(options.dir, data)
    return f"wrote {', '.join(data)} to {options.dir}; valid until {_expiry(data)}"


def _rotate(options: argparse.Namespace) -> str:
    client = Client(connect(options.kubeconfig, options.context))
    store = Store(client, options.namespace, options.cert_secret, options.webhook_configuration, policy_of(options))
    data, _ = store.reconcile(Renew.CA if options.ca else Renew.IF_DUE if options.if_due else Renew.LEAF)
    authorities = len(pki.parse_certificates(data[CA_CERT]))
    return f"{options.cert_secret} is valid until {_expiry(data)}; the caBundle has {authorities} CA(s)"


def parser() -> Flags:
    flags = Flags(prog="gpuledger-certs", description="Certificates for gpuledger's webhook.")
    commands = flags.add_subparsers(required=True, metavar="COMMAND")

    issue = commands.add_parser("issue", help="write a new ca.crt, tls.crt and tls.key to a folder")
    issue.flag("--dir", "folder to write to", required=True, type=Path)
    issue.add_argument("--name", nargs="+", action="extend", metavar="HOST", help="host name or IP address; repeatable")
    add_lifetime_flags(issue)
    issue.set_defaults(run=_issue)

    rotate = commands.add_parser("rotate", help="renew the serving certificate in a cluster now")
    rotate.switch("--ca", "replace the CA too")
    rotate.switch("--if-due", "renew only what is due or damaged")
    rotate.flag("--namespace", "gpuledger's namespace", "gpuledger")
    rotate.flag("--cert-secret", "the Secret", "gpuledger-webhook-tls")
    rotate.flag("--webhook-configuration", "the MutatingWebhookConfiguration", "gpuledger")
    rotate.cluster_flags()
    add_lifetime_flags(rotate)
    rotate.set_defaults(run=_rotate)
    return flags


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser().parse_args(arguments)
    try:
        print(options.run(options))
    except (GpuledgerError, OSError) as error:
        sys.exit(f"gpuledger-certs: {error}")
