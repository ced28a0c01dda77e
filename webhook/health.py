"""The plain HTTP port: /metrics, /healthz and /readyz."""

from dataclasses import dataclass
from datetime import UTC, datetime

from aiohttp import web
from prometheus_client import generate_latest

from certs.store import Registration
from gpuledger.cluster.cache import WatchCache
from webhook.lookups import Caches
from webhook.metrics import Metrics
from webhook.server import Gateway
from webhook.tls import ServingCertificate


@dataclass
class Health:
    metrics: Metrics
    gateway: Gateway
    certificate: ServingCertificate
    caches: Caches | None
    registration: WatchCache[Registration] | None

    def _why_not_ready(self) -> str:
        if self.gateway.draining:
            return "shutting down"
        if not self.certificate.chain:
            return f"no certificate: {self.certificate.failure}"
        if self.caches and not self.caches.settled:
            return "the caches are still filling"
        if self.registration:
            known = self.registration.values()
            if not known:
                return f"the webhook configuration cannot be read ({self.registration.state})"
            if not known[0].trusts(self.certificate.chain, datetime.now(UTC)):
                return f"the published caBundle does not vouch for this certificate as {', '.join(known[0].names)}"
        return ""

    def _exposition(self) -> bytes:
        self.metrics.cache_state.clear()
        for cache in self.caches.all if self.caches else ():
            self.metrics.cache_state.labels(cache.kind, cache.state).set(1)
        return generate_latest(self.metrics.registry)

    async def handle(self, request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/metrics":
                return web.Response(body=self._exposition(), content_type="text/plain; version=0.0.4", charset="utf-8")
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz":
                reason = self._why_not_ready()
                return web.Response(status=503 if reason else 200, text=f"{reason or 'ok'}\n")
        return web.Response(status=404, text="this port has /metrics, /healthz and /readyz\n")
