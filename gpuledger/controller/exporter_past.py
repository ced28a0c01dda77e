"""dcgm-exporter has no idle time, so that takes a day of its history. It is read now and then, beside the rounds."""

import gc
import logging
import threading
import time
from dataclasses import replace

from gpuledger.audit.exporter_interim import ExporterCounts, brought_forward, exporters_holders
from gpuledger.audit.findings import Thresholds
from gpuledger.errors import GpuledgerError
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.snapshot import Snapshot
from gpuledger.workloads.conventions import Conventions

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 900.0
_AFTER_A_FAILURE = 120.0
_USABLE_FOR = 3600.0
_WAITED_FOR = 5.0  # by the round that began it


class ExporterPast:
    def __init__(self, cluster_label: str, conventions: Conventions, limits: Thresholds) -> None:
        self._cluster_label, self._conventions, self._limits = cluster_label, conventions, limits
        self._counts: ExporterCounts | None = None
        self._reading: threading.Thread | None = None
        self._due, self._problem = 0.0, ""

    def _read(self, present: Snapshot, store: QueryStore) -> None:
        from gpuledger.audit.other_sources import OtherSources  # it loads DuckDB

        began, self._due = time.monotonic(), present.moment + _AFTER_A_FAILURE
        try:
            counted = OtherSources(store, self._cluster_label, self._conventions, self._limits).counted(present)
        except GpuledgerError as error:
            self._problem = str(error)
        except Exception:
            log.exception("reading dcgm-exporter's history broke")
            self._problem = "reading it broke; report the stack in the log as a bug"
        else:
            # Often enough to see a holder's idle time begin long before it is a finding.
            self._due = present.moment + min(self._limits.idle_for / 4, _LONGEST_PAUSE)
            self._counts, self._problem = ExporterCounts.of(counted), ""
            log.debug("read dcgm-exporter's history in %.1f s", time.monotonic() - began)
        gc.collect()  # its tables are in a cycle

    def counted(self, present: Snapshot, store: QueryStore) -> Snapshot:
        """With the counts of dcgm-exporter's holders. Raises GpuledgerError where they cannot be had."""
        if present.moment >= self._due and not (self._reading and self._reading.is_alive()):
            needed = Snapshot(present.moment, list(map(replace, exporters_holders(present))), pods=present.pods)
            self._reading = threading.Thread(target=self._read, args=(needed, store), name="history", daemon=True)
            self._reading.start()
            self._reading.join(_WAITED_FOR)
        if (counts := self._counts) is None or present.moment - counts.moment > _USABLE_FOR:
            raise GpuledgerError(f"dcgm-exporter's history: {self._problem or 'it is still being read'}")
        return brought_forward(counts, present, store, self._limits)
