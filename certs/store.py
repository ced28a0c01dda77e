"""Keeping the Secret current, and the caBundle in line with it."""

import logging
from base64 import b64decode, b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from cryptography import x509

from certs import pki
from certs.rotation import CA_CERT, TLS_CERT, Policy, Renew, next_secret
from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.errors import GpuledgerError
from gpuledger.workloads.kinds import SECRET, WEBHOOK_CONFIGURATION
from gpuledger.workloads.objects import Json, mapping, mappings, only, strings, text

log = logging.getLogger(__name__)

_ATTEMPTS = 5
_CERTIFICATES_LABEL = "gpuledger.io/certificates"


class Registration(NamedTuple):
    """What the webhook configuration has the API server call, and trust."""

    names: tuple[str, ...]
    bundles: tuple[tuple[x509.Certificate, ...], ...]  # one a webhook

    @classmethod
    def of(cls, configuration: Json) -> "Registration":
        clients = [mapping(webhook, "clientConfig") for webhook in mappings(configuration, "webhooks")]
        services = [service for client in clients if (service := mapping(client, "service"))]
        return cls(
            tuple(sorted({f"{service['name']}.{service['namespace']}.svc" for service in services})),
            tuple(tuple(pki.parse_certificates(b64decode(text(client, "caBundle")))) for client in clients),
        )

    def trusts(self, chain: list[x509.Certificate], now: datetime) -> bool:
        return bool(self.bundles) and all(pki.verifies(chain, bundle, self.names, now) for bundle in self.bundles)


@dataclass(frozen=True)
class Store:
    client: Client
    namespace: str
    secret_name: str
    configuration_name: str
    policy: Policy

    def reconcile(self, renew: Renew = Renew.IF_DUE) -> tuple[dict[str, bytes], Registration]:
        """Every write carries the resourceVersion that was read, so the loser of a race adopts the winner's pair."""
        for _ in range(_ATTEMPTS):
            try:
                # Read before the Secret: a bundle taken from a stale Secret then cannot replace a newer one.
                configuration = self._configuration()
                data = self._renew_secret(configuration, renew)
                renew = Renew.IF_DUE
                return data, Registration.of(self._publish(configuration, data[CA_CERT]))
            except ApiError as error:
                if error.status != 409:
                    raise
        raise GpuledgerError(f"something else keeps changing {self.secret_name} or {self.configuration_name}")

    def _configuration(self) -> Json:
        configuration = self.client.get(WEBHOOK_CONFIGURATION, "", self.configuration_name)
        if configuration is None:
            raise GpuledgerError(f"there is no MutatingWebhookConfiguration {self.configuration_name!r}")
        if text(configuration, "metadata", "labels", _CERTIFICATES_LABEL) not in ("", "self-managed"):
            raise GpuledgerError(f"the certificate of {self.configuration_name} is not gpuledger's own to rotate")
        return configuration

    def _renew_secret(self, configuration: Json, renew: Renew) -> dict[str, bytes]:
        registration = Registration.of(configuration)
        if not any(name.endswith(f".{self.namespace}.svc") for name in registration.names):
            raise GpuledgerError(f"{self.configuration_name} calls no Service in the namespace {self.namespace}")
        secret = self.client.get(SECRET, self.namespace, self.secret_name) or self._create_empty(configuration)
        stored = {key: b64decode(value) for key, value in strings(secret, "data").items()}
        published = [certificate for bundle in registration.bundles for certificate in bundle]
        data = stored | next_secret(stored, published, registration.names, self.policy, datetime.now(UTC), renew)
        if data != stored:
            self.client.replace(
                SECRET, secret | {"data": {key: b64encode(value).decode() for key, value in data.items()}}
            )
            log.info("renewed %s", " and ".join(key for key in (CA_CERT, TLS_CERT) if data[key] != stored.get(key)))
        return data

    def _create_empty(self, configuration: Json) -> Json:
        """With no data in it, two replicas can both do this. Its owner takes it along on uninstall."""
        owner = only(configuration, "apiVersion", "kind") | only(configuration["metadata"], "name", "uid")
        metadata = {"name": self.secret_name, "namespace": self.namespace, "ownerReferences": [owner]}
        return self.client.apply(SECRET, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata})

    def _publish(self, configuration: Json, bundle: bytes) -> Json:
        encoded = b64encode(bundle).decode()
        clients = [webhook["clientConfig"] for webhook in configuration["webhooks"]]
        if all(client.get("caBundle") == encoded for client in clients):
            return configuration
        for client in clients:
            client["caBundle"] = encoded
        published = self.client.replace(WEBHOOK_CONFIGURATION, configuration)
        log.info("published the caBundle")
        return published
