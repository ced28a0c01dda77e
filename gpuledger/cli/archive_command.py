"""`gpuledger archive`."""

import time

from gpuledger.cli.flags import ConventionFlags, TargetFlags, checked
from gpuledger.cli.render import output
from gpuledger.durations import format_moment, parse_moment
from gpuledger.errors import GpuledgerError
from gpuledger.ledger.archive.catch_up import CatchUp, Written
from gpuledger.ledger.archive.files import Archive
from gpuledger.ledger.archive.layout import date_of
from gpuledger.ledger.archive.storage import storage_at
from gpuledger.ledger.combined import read_combined
from gpuledger.ledger.request import Clusters
from gpuledger.sources.choice import SourceChoice
from gpuledger.sources.session import Session
from gpuledger.wording import counted


def run(target: TargetFlags, location: str, given_since: str | None, names: ConventionFlags) -> int:
    now = time.time()
    since = None if given_since is None else checked("--since", parse_moment, given_since, now)
    if since is not None and since > now:
        raise GpuledgerError(f"--since ({format_moment(since)}) is in the future")
    storage, store = storage_at(location), Session(target).need_prometheus("archive")
    notes = storage.prepare() + (["An archive has every namespace, so -n is ignored."] if target.namespace else [])
    clusters, choice = Clusters(target.cluster_label, target.cluster or ""), SourceChoice(target.source)
    catch_up = CatchUp(
        Archive(storage),
        store,
        lambda period, of: read_combined(store, period, of, choice=choice, conventions=names.conventions()),
        clusters,
        now,
        since,
        choice,
    )
    written, failures = 0, set()
    for event in catch_up.run():
        if isinstance(event, Written):
            written += 1
            cells = (date_of(event.day), event.cluster, f"{counted(event.node_hours, 'node-hour')} written")
            output.show_blocks(["  ".join(filter(None, cells))])
        elif isinstance(event, str):
            notes.append(event)
        elif str(event) not in failures:
            failures.add(str(event))
            output.fail(event)
    for note in dict.fromkeys(notes):
        output.note(note)
    if not failures:
        until = time.strftime("%Y-%m-%d %H:%M", time.gmtime(catch_up.settled))
        done = f"Wrote {counted(written, 'file')}" if written else "There is nothing to add"
        output.show_blocks([f"{done} to {storage.name}, for the hours up to {until} UTC."])
    return 1 if failures else 0
