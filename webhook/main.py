"""The `gpuledger-webhook` command."""

import argparse
import asyncio
import contextlib
import gc
import logging
import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import uvloop

from certs.keeper import Keeper
from certs.main import add_lifetime_flags, policy_of
from certs.store import Registration, Store
from gpuledger.cluster.cache import WatchCache
from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.cluster.errors import NoClusterError
from gpuledger.daemon import Flags, address, conventions_of, duration, start_logging
from gpuledger.errors import GpuledgerError
from gpuledger.workloads.kinds import WEBHOOK_CONFIGURATION
from gpuledger.workloads.quantity import amount
from webhook.advice import Adviser
from webhook.app import create_app
from webhook.health import Health
from webhook.lookups import CachedView, Caches, View
from webhook.metrics import Metrics
from webhook.mutation import NoCluster, Settings
from webhook.server import Gateway, Listener
from webhook.sidecar import SidecarSettings
from webhook.tls import ServingCertificate

log = logging.getLogger(__name__)

_CERTIFICATE_POLL_SECONDS = 0.5


def parser() -> Flags:
    flags = Flags(prog="gpuledger-webhook", description="Annotates GPU pods with their job and their request.")
    flags.flag("--cert-dir", "folder with tls.crt and tls.key; read again when they change", required=True, type=Path)
    flags.flag("--listen", "HOST:PORT for POST /mutate, over TLS", ":8443", type=address)
    flags.flag("--metrics-listen", "HOST:PORT for /metrics, /healthz and /readyz", ":8080", type=address)
    flags.flag("--drain", "how long to keep answering after SIGTERM", "0s", type=duration)
    flags.flag("--sidecar-image", "image of the sidecar reader; unset, none is injected")
    policies = ("Always", "IfNotPresent", "Never")
    flags.flag("--sidecar-pull-policy", "its pull policy", SidecarSettings.pull_policy, choices=policies)
    flags.flag("--sidecar-cpu", "its CPU request and limit", SidecarSettings.cpu)
    flags.flag("--sidecar-memory", "its memory request and limit", SidecarSettings.memory)
    flags.switch("--advice", "warn whoever submits a job whose earlier runs used little; it needs the controller")
    flags.flag(
        "--webhook-configuration", "be ready only while this MutatingWebhookConfiguration trusts the certificate"
    )
    flags.flag("--cert-secret", "issue and rotate the certificate, and keep it in this Secret")
    add_lifetime_flags(flags)
    flags.convention_flags()
    flags.cluster_flags()
    flags.log_flags()
    return flags


def _settings(options: argparse.Namespace) -> Settings:
    if not options.sidecar_image:
        return Settings(conventions_of(options))
    # An invalid value here would get every labelled pod rejected.
    amount("--sidecar-cpu", options.sidecar_cpu)
    amount("--sidecar-memory", options.sidecar_memory)
    given = (options.sidecar_image, options.sidecar_pull_policy, options.sidecar_cpu, options.sidecar_memory)
    return Settings(conventions_of(options), SidecarSettings(*(value.strip() for value in given)))


def _client(options: argparse.Namespace) -> Client | None:
    try:
        return Client(connect(options.kubeconfig, options.context))
    except NoClusterError:
        if options.cert_secret or options.webhook_configuration:
            raise
        log.info("no cluster is configured: look-ups are off")
        return None


def _assemble(options: argparse.Namespace) -> Health:
    if options.cert_secret and not options.webhook_configuration:
        raise GpuledgerError("--cert-secret needs --webhook-configuration, to publish the caBundle in")
    settings, metrics = _settings(options), Metrics()
    certificate = ServingCertificate(options.cert_dir, metrics)
    if not options.cert_secret:
        certificate.refresh()
        if not certificate.chain:
            raise GpuledgerError(f"{certificate.failure}; `gpuledger-certs issue` makes a pair")
    client, caches, registration = _client(options), None, None
    if client:
        caches = Caches(client, settings.conventions, metrics, settings.sidecar is not None, for_advice=options.advice)
        caches.start()
        if name := options.webhook_configuration:
            registration = WatchCache(client, WEBHOOK_CONFIGURATION, Registration.of, fields=f"metadata.name={name}")
            registration.start()
        if options.cert_secret:
            Keeper(
                Store(client, client.namespace, options.cert_secret, name, policy_of(options)), options.cert_dir
            ).start()
    adviser = Adviser(CachedView(caches), settings.conventions, metrics) if caches and options.advice else None
    app = create_app(partial(View, caches) if caches else lambda deadline: NoCluster(), settings, metrics, adviser)
    return Health(metrics, Gateway(app, metrics), certificate, caches, registration)


async def _serve(options: argparse.Namespace, health: Health) -> None:
    stopping = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stopping.set)
    reviews, probes = Listener(health.gateway.handle), Listener(health.handle)
    await reviews.start(options.listen, health.certificate.listener_context)
    await probes.start(options.metrics_listen)
    log.info("listening on %s, and for probes on %s", options.listen, options.metrics_listen)
    while not stopping.is_set():
        health.certificate.refresh()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), _CERTIFICATE_POLL_SECONDS)
    health.gateway.draining = True
    await asyncio.sleep(options.drain)
    await asyncio.gather(reviews.stop(), probes.stop())


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser().parse_args(arguments)
    start_logging(options.log_level)
    try:
        health = _assemble(options)
        gc.freeze()  # the imported modules are most of the heap, and a full collection would stall reviews
        uvloop.run(_serve(options, health))
    except GpuledgerError as error:
        sys.exit(f"gpuledger-webhook: {error}")
