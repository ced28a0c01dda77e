"""Telling apart the LocalQueues of one name in several namespaces. Pure."""

from collections.abc import Collection, Iterable

from gpuledger.cluster.queues import KINDS_WITH_QUEUES, ROOT, SCHEDULERS_WITH_QUEUES, QueueId, titles_of

# `may_be_local` in SQL: an entry's namespace if its queue may belong to that, and else nothing.
QUEUE_NAMESPACE = f"""CASE
    WHEN scheduler IN {SCHEDULERS_WITH_QUEUES} OR job_kind IN {KINDS_WITH_QUEUES} OR queue = '' THEN ''
    WHEN starts_with(queue, '{ROOT}.') THEN ''
    ELSE namespace
END"""


def queue_titles(
    scraped: Iterable[QueueId], unscraped: Iterable[QueueId], local_names: Collection[str] | None
) -> dict[QueueId, str]:
    """A queue's own counters name no scheduler, so their hours follow its containers'."""
    real = {each: each if local_names is None or each.name in local_names else QueueId(each.name) for each in scraped}
    known = set(real.values())
    for each in set(unscraped) - real.keys():
        is_local = QueueId(each.name) not in known and (local_names is None or each.name in local_names)
        real[each] = each if is_local else QueueId(each.name)
    titles = titles_of(real.values())
    return {each: titles[queue] for each, queue in real.items()}
