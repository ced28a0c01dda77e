"""The live screen, by its keys, and the watches behind every view that refreshes."""

import asyncio
import contextlib

import pytest

from gpuledger.cli.flags import TargetFlags, ViewFlags
from gpuledger.cli.live.lists import Choice, Tab
from gpuledger.cli.live.recent import RecentUse
from gpuledger.cli.live.start import live_screen
from gpuledger.cli.showing import Viewing
from gpuledger.cluster.errors import ApiError
from gpuledger.errors import GpuledgerError
from gpuledger.views.selection import JobFilter
from gpuledger.workloads.kinds import NODE, POD
from tests.testbed.api import kubeconfig
from tests.testbed.floor import Floor, waiting
from tests.testbed.processes import eventually
from tests.testbed.proxying import reader_pod
from tests.testbed.watched_api import WatchedApi


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    floor = Floor(tmp_path_factory.mktemp("floor"), 8, replicas=2)
    floor.start("llama-3-70b-finetune", [(0, 0.9), (1, 0.9)], user="[red]ann\x1b[2J")
    floor.start("twice", [(7, 0.3), (7, None)], labels={"kueue.x-k8s.io/queue-name": "lq"})
    floor.start("theirs", [(2, 0.5)], namespace="team-b")
    return floor.after(60)


@pytest.fixture
def api(floor, tmp_path, monkeypatch, cli):
    queued = [waiting(f"waits-{n:02}") for n in range(30)]
    api = WatchedApi([*floor.objects, *queued, reader_pod("gpu-node")], {"reader-gpu-node": floor.reader})
    with api.serving() as url:
        monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path / "kubeconfig", url))
        api.viewing = Viewing(TargetFlags(), None, ViewFlags(refresh=True))
        api.client = api.viewing.session.optional_client
        yield api
        for cache in api.client._caches.values():
            cache.stop()


class Terminal:
    def __init__(self, pilot):
        self.pilot = pilot

    @property
    def lines(self):
        return [each.text.rstrip() for each in self.pilot.app.screen._compositor.render_strips()]

    async def after(self, *keys):
        await self.pilot.press(*keys)
        await self.pilot.pause()
        return "\n".join(self.lines)

    async def shows(self, text):
        self.pilot.app._wake.set()
        async with asyncio.timeout(30):
            while text not in await self.after():
                await asyncio.sleep(0.05)


@contextlib.asynccontextmanager
async def terminal(api, choice, **options):
    async with live_screen(api.viewing, choice, **options).run_test(size=(80, 24)) as pilot:
        yield Terminal(pilot)


def test_jobs_are_scrolled_filtered_sorted_and_opened(api):
    async def use():
        async with terminal(api, Choice(Tab.JOBS, "team-a")) as screen:
            first = await screen.after()
            assert "llama-3-70b-finetune" in first and "waits-29" not in first and "theirs" not in first
            assert [line.split()[1] for line in screen.lines if line.startswith("!")] == ["NAME", "twice"]
            assert "waits-29" in await screen.after("G")
            opened = await screen.after("enter")
            assert "Name:        waits-29" in opened
            assert "waits-29" in await screen.after("escape")  # the cursor is where it was
            assert "1 job in" in await screen.after("slash", "L", "q", "backspace", "l", "a", "enter")
            assert "[red]ann\\x1b[2J" in await screen.after("enter")
            assert "32 jobs in team-a by allocated, reversed" in await screen.after("escape", "escape", "s", "S")
            assert screen.lines[3].split()[0] == "waits-29"
            assert "replicas-same-card" in await screen.after("f", "enter")
            await screen.after("q")
            assert screen.pilot.app.return_code == 0

    asyncio.run(use())


def test_every_card_fits_and_the_other_views_follow_the_cluster(api):
    async def use():
        async with terminal(api, Choice(Tab.CARDS)) as screen:
            await screen.after()
            assert [line[1:].split()[1] for line in screen.lines[3:11]] == list("01234567")
            assert "90.0%" in screen.lines[3] and screen.lines[3].endswith("▇") and screen.lines[6].endswith("_")
            assert "team-b/theirs-0/main" in await screen.after("j", "j", "enter")
            assert "! gpu-node" in " ".join((await screen.after("2")).split())
            assert "twice" in await screen.after("4", "f", "enter")
            await screen.after("1", "f")
            api.put(waiting("arrives", 9))
            await screen.shows("arrives")
            api.fault = lambda verb, plural: (500, {})
            await screen.shows("old: answered 500")
            assert "arrives" in await screen.after()

    asyncio.run(use())


def test_what_the_flags_name_is_opened_or_is_an_error_before_the_screen(api):
    def named(name):
        return Choice(Tab.JOBS, "team-a", JobFilter(name, None, None, None, "name", pod=name))

    live_screen(api.viewing, job := named("twice-0"))
    live_screen(api.viewing, card := Choice(Tab.CARDS, nodes=["10.0.0.7"]), card="7")
    assert job.opened[:4] == ("jobs", "team-a", "Job", "twice") and card.opened[:2] == ("cards", "gpu-node")
    with pytest.raises(GpuledgerError, match="did you mean twice"):
        live_screen(api.viewing, named("twise"))


def test_after_the_first_look_nothing_is_listed(api):
    look = live_screen(api.viewing, Choice(Tab.JOBS))._look
    listed = api.count("list")
    api.delete(*(each for each in api.objects if each["metadata"]["name"].startswith("waits")))
    eventually(lambda: len(look().jobs) == 3)
    assert look().cards and api.count("list") == listed


def test_without_the_right_to_watch_it_lists_and_a_refusal_is_not_asked_for_again(api, caplog):
    api.fault = lambda verb, plural: (403, {}) if verb == "watch" or plural == "nodes" else None
    eventually(lambda: list(api.client.list(POD)) and api.viewing.session.notes_on_watches())
    assert api.viewing.session.notes_on_watches() == ["You may not watch pods, so each refresh lists them."]
    assert "cannot watch" not in caplog.text
    api.put(waiting("arrives"))
    assert "arrives-0" in [each["metadata"]["name"] for each in api.client.list(POD)]
    for _ in range(3):
        with pytest.raises(ApiError, match="403"):
            list(api.client.list(NODE))
    assert api.count("list", "nodes") == 1


def test_a_sparkline_tells_no_use_from_little_and_from_not_known():
    recent = RecentUse()
    for moment, ratio in ((0, 0.0), (10, 0.01), (20, None), (40, 0.5), (50, 2.5)):
        recent.note(moment, {"job": ratio})
    assert recent.sparkline("job", 8).text == "  _▁··▄█" and recent.sparkline("other", 3).text == "   "
