"""The certificate being served, taken up again whenever its files change."""

import logging
import ssl
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509

from certs import pki
from certs.rotation import TLS_CERT, TLS_KEY
from webhook.metrics import Metrics

log = logging.getLogger(__name__)


def _new_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    return context


class ServingCertificate:
    def __init__(self, directory: Path, metrics: Metrics) -> None:
        self._paths = directory / TLS_CERT, directory / TLS_KEY
        self._metrics = metrics
        self._seen: list[bytes] | None = None
        self._current: ssl.SSLContext | None = None
        self.chain: list[x509.Certificate] = []
        self.failure = ""
        # Loading a pair into a live context is not atomic, so each handshake is handed to the current one instead.
        self.listener_context = _new_context()
        self.listener_context.sni_callback = self._hand_over

    def _hand_over(self, connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
        if self._current:
            connection.context = self._current

    def _read(self) -> list[bytes]:
        return [path.read_bytes() for path in self._paths]

    def _load(self, certificate_pem: bytes) -> tuple[ssl.SSLContext, list[x509.Certificate]]:
        chain = pki.parse_certificates(certificate_pem)
        if not chain:
            raise ValueError(f"{self._paths[0]} holds no whole PEM certificate")
        if self.chain and chain[0].not_valid_after_utc < datetime.now(UTC):
            raise ValueError(f"{self._paths[0]} has expired")
        context = _new_context()
        try:
            context.load_cert_chain(*self._paths, password="")  # with no password OpenSSL would prompt for one
        except ssl.SSLError as error:
            raise ValueError(f"{self._paths[1]} is not the unencrypted PEM key of {TLS_CERT}") from error
        return context, chain

    def refresh(self) -> None:
        """A pair that is missing, half written or mismatched leaves the last good one in place."""
        try:
            contents = self._read()
            if contents == self._seen:
                return
            self._seen = contents
            context, chain = self._load(contents[0])
            if self._read() != contents:
                return
        except (OSError, ValueError) as error:
            failure = f"cannot read {error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
            if self.chain and failure != self.failure:
                log.warning("keeping the old certificate: %s", failure)
                self._metrics.certificate_failures.inc()
            self.failure = failure
            return
        self._current, self.chain, self.failure = context, chain, ""
        serial, expiry = f"{chain[0].serial_number:x}", chain[0].not_valid_after_utc
        self._metrics.certificate_expiry.clear()
        self._metrics.certificate_expiry.labels(serial).set(expiry.timestamp())
        log.info("serving certificate %s, valid until %s", serial, expiry.isoformat())
