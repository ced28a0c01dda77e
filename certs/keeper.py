"""The loop that each webhook replica runs: reconcile, then put a certificate that is trusted where the server looks."""

import logging
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

from certs import pki
from certs.files import write_files
from certs.rotation import TLS_CERT, TLS_KEY
from certs.store import Store
from gpuledger.cluster.cache import WatchCache
from gpuledger.errors import GpuledgerError
from gpuledger.workloads.kinds import SECRET, WEBHOOK_CONFIGURATION
from gpuledger.workloads.objects import text

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0


class Keeper:
    def __init__(self, store: Store, directory: Path) -> None:
        self._store, self._directory = store, directory
        self._wake = threading.Event()
        self._serving = b""
        self._waiting: tuple[bytes, float] = (b"", 0.0)  # the next certificate, and when it may be served

    def start(self) -> None:
        store = self._store
        watched = ((SECRET, store.namespace, store.secret_name), (WEBHOOK_CONFIGURATION, "", store.configuration_name))
        for kind, namespace, name in watched:
            WatchCache(
                store.client,
                kind,
                lambda obj: text(obj, "metadata", "resourceVersion"),
                namespace=namespace,
                fields=f"metadata.name={name}",
                metadata_only=True,
                on_change=self._wake.set,
            ).start()
        threading.Thread(target=self._run, name="certificates", daemon=True).start()

    def _step(self) -> float:
        """Returns the seconds until the next look."""
        data, registration = self._store.reconcile()
        policy = self._store.policy
        if data[TLS_CERT] != self._serving:
            if self._waiting[0] != data[TLS_CERT]:
                self._waiting = data[TLS_CERT], time.monotonic() + policy.settle.total_seconds()
            remaining = self._waiting[1] - time.monotonic()
            # Waiting helps only while the old certificate still works.
            if remaining > 0 and registration.trusts(pki.parse_certificates(self._serving), datetime.now(UTC)):
                return remaining
            write_files(self._directory, {name: data[name] for name in (TLS_KEY, TLS_CERT)})
            self._serving = data[TLS_CERT]
        return policy.check_interval.total_seconds()

    def _run(self) -> None:
        last_failure = ""
        while True:
            self._wake.clear()
            pause = _RETRY_SECONDS
            try:
                pause, last_failure = self._step(), ""
            except (GpuledgerError, OSError) as error:
                if str(error) != last_failure:
                    log.warning("cannot renew the certificate: %s", error)
                last_failure = str(error)
            except Exception:
                log.exception("certificate renewal broke")
            self._wake.wait(pause)
            time.sleep(0.1)  # bounds the rate of writes if another controller fights over the caBundle
