"""Asking where YuniKorn has put pods and jobs, and no more than is needed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpuledger.cluster.applications import Applicant, applications_of
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.queues import QueueLimits
from gpuledger.cluster.yunikorn import YuniKorn
from gpuledger.errors import GpuledgerError
from gpuledger.sources import discovery
from gpuledger.sources.booked_queues import booked_queues, live_bookings, stored_bookings
from gpuledger.sources.figures import Labels, Source
from gpuledger.sources.session import Session


@dataclass
class Placements:
    queues: dict[str, str] = field(default_factory=dict)  # by the UID of a pod, or of a job that has none
    limits: list[QueueLimits] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class PlacementSearch:
    """It lasts as long as the command, so that a view which refreshes asks about a finished job once."""

    def __init__(self, session: Session, address: str | None) -> None:
        self._session, self._address = session, address
        self._booked: dict[str, str] = {}  # empty for one that Prometheus does not know

    @cached_property
    def yunikorn(self) -> YuniKorn | None:
        client = self._session.optional_client
        if self._address:
            return YuniKorn(discovery.service_at(self._address, client, 9080))
        service = discovery.find_yunikorn(client) if client else None
        return YuniKorn(service) if service else None

    def of_queues(self, applicants: Sequence[Applicant]) -> Placements:
        found = Placements()
        yunikorn = None if self._session.at else self.yunikorn
        try:
            if yunikorn:
                found.limits = yunikorn.queues()
                self._add_active(yunikorn, applicants, found)
        except ApiError as error:
            lacking = "queues" if found.limits else "limits"
            found.notes.append(f"No {lacking} from YuniKorn: {error}")
        return found

    def of_jobs(
        self, applicants: Sequence[Applicant], source: Source | None, scope: Labels, is_one: bool
    ) -> Placements:
        """With `is_one` the applicants are of one job, and a rejection is worth a note."""
        found, is_there = Placements(), bool(self._address) or any(each.is_certain for each in applicants)
        if finished := [each for each in applicants if each.ended is not None]:
            self._add_booked(finished, source, scope, is_there or self._session.asks_a_store, found)
        rest = [each for each in applicants if each.uid not in found.queues and each.ids]
        # Without a cluster, only the series name the pods.
        is_needed = rest or self._session.optional_client is None
        if is_there and is_needed and not self._session.at and (yunikorn := self.yunikorn):
            try:
                self._add_active(yunikorn, rest, found)
                self._add_ended(yunikorn, rest, is_one, found)
            except ApiError as error:
                if self._address or not error.forbidden:
                    found.notes.append(f"No queues from YuniKorn: {error}")
        return found

    def _add_booked(
        self, finished: Sequence[Applicant], source: Source | None, scope: Labels, may_search: bool, found: Placements
    ) -> None:
        try:
            if source and (new := [each for each in finished if not self._booked.get(each.uid)]):
                self._booked |= booked_queues(new, live_bookings(source, scope))
            if may_search and (new := [each for each in finished if each.uid not in self._booked]):
                self._booked |= dict.fromkeys((each.uid for each in new), "")
                if store := self._session.cluster_prometheus:
                    self._booked |= booked_queues(new, stored_bookings(store, new, time.time()))
        except GpuledgerError as error:
            if not (isinstance(error, ApiError) and error.forbidden):
                found.notes.append(f"The queues that finished jobs ran in could not be read: {error}")
        found.queues |= {uid: queue for uid, queue in self._booked.items() if queue}

    @staticmethod
    def _add_active(yunikorn: YuniKorn, applicants: Sequence[Applicant], found: Placements) -> None:
        active = yunikorn.applications("active")
        found.queues |= {uid: each.queue for each in active for uid in each.pod_uids}
        found.queues |= {uid: each.queue for uid, each in applications_of(applicants, active).items()}

    @staticmethod
    def _add_ended(yunikorn: YuniKorn, applicants: Sequence[Applicant], is_one: bool, found: Placements) -> None:
        if finished := [each for each in applicants if each.ended is not None and each.uid not in found.queues]:
            completed = applications_of(finished, yunikorn.applications("completed"))
            found.queues |= {uid: each.queue for uid, each in completed.items()}
        # A rejected application names a queue that it never was in.
        if is_one and (unplaced := [each for each in applicants if each.uid not in found.queues]):
            for each in set(applications_of(unplaced, yunikorn.applications("rejected")).values()):
                found.notes.append(f"YuniKorn rejected application {each.id}: {each.rejection}")
