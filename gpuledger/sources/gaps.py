"""What to tell of the nodes that a source does not see well. Pure."""

from collections.abc import Collection, Iterator, Mapping

from gpuledger.schema import PROBLEMS, Problem
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import ReaderState
from gpuledger.wording import some


def has_node_readers(readers: Mapping[str, ReaderState]) -> bool:
    return any(each.source is SourceKind.READER for each in readers.values())


def are_all_read(readers: Mapping[str, ReaderState], nodes: Collection[str]) -> bool:
    """By node readers that have no problem."""
    are_sound = all(each.source is SourceKind.READER and not each.problems for each in readers.values())
    return bool(readers) and are_sound and all(node in readers for node in nodes)


def notes_on_nodes(
    readers: Mapping[str, ReaderState], expected: Collection[str], failures: Mapping[str, str]
) -> Iterator[str]:
    """`failures` has why a node's reader or sidecar could not be scraped."""
    dark = [f"{node} ({reason})" for node, reason in failures.items() if node not in readers]
    dark += (node for node in expected if node not in readers and node not in failures)
    if dark:
        # To have no node reader is a choice, and no fault.
        lack = "No reader answers on" if has_node_readers(readers) else "No source has figures for"
        yield f"{lack} {some(dark)}, so the cards there are unknown."
    others = {node: reason for node, reason in failures.items() if node in readers}
    if others := {node: reason for node, reason in others.items() if readers[node].source is not SourceKind.READER}:
        yield f"A scrape failed on {some([f'{node} ({reason})' for node, reason in others.items()])}."
    for problem in Problem:
        if nodes := [node for node, reader in readers.items() if problem in reader.problems]:
            yield f"On {some(nodes)}, {PROBLEMS[problem][0]}: see `gpuledger doctor`."
