"""From a command's flags to the live screen. What is wrong with them is an error before the screen opens."""

from gpuledger.cli.live.lists import Choice, Tab, key_of
from gpuledger.cli.live.overview import Overview, take_overview
from gpuledger.cli.live.screen import LiveScreen
from gpuledger.cli.showing import Viewing
from gpuledger.cluster.inventory import Inventory
from gpuledger.sources.names import cards_meant, job_meant, node_meant
from gpuledger.sources.placements import PlacementSearch
from gpuledger.views.cards import CardRow
from gpuledger.views.selection import chosen_jobs, chosen_nodes, the_job


def _open_what_is_named(choice: Choice, first: Overview, card: str | None, details: bool) -> None:
    chosen_nodes(first.nodes, choice.nodes, None, "name")
    jobs, wanted = [row for row in first.jobs if choice.namespace in ("", row.namespace)], choice.jobs
    if wanted.name:
        pods = Inventory([pod for row in jobs for pod in row.pods])
        is_a_job = any(row.name == wanted.name for row in jobs)
        name = wanted.name if is_a_job else job_meant(pods, None, {}, wanted.name, wanted.pod)
        choice.opened = key_of(the_job(jobs, wanted._replace(name=name), choice.namespace))
    elif wanted.job_type:
        chosen_jobs(jobs, wanted)
    elif card:
        node = next(iter(choice.nodes), None)
        found, _ = cards_meant([row.card for row in first.cards if node in (None, row.card.node)], card, node)
        choice.cards = [each.uuid for each in found]
        choice.opened = key_of(CardRow(found[0], [])) if len(found) == 1 else None
    elif details and len(choice.nodes) == 1:
        choice.opened = Tab.NODES, choice.nodes[0]


def live_screen(
    viewing: Viewing, choice: Choice, yunikorn_url: str | None = None, card: str | None = None, details: bool = False
) -> LiveScreen:
    session = viewing.session
    search = PlacementSearch(session, yunikorn_url)
    choice.nodes = [node_meant(session.facts, each) for each in choice.nodes]

    def look() -> Overview:
        return take_overview(viewing, search, "" if choice.view is Tab.NODES else choice.namespace, choice.jobs)

    _open_what_is_named(choice, first := look(), card, details)
    client = session.optional_client
    return LiveScreen(first, look, choice, choice.namespace or (client.namespace if client else ""))
