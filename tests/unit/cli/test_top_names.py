"""What one view prints, the others accept; whose a job is, and for how long it has idled; narrow terminals."""

import pytest

from gpuledger.cli.render.table import Column, Table, name, number
from gpuledger.sources.figures import CardUse
from gpuledger.sources.names import cards_meant
from tests.testbed.floor import ADDRESS, Floor, placed, waiting
from tests.testbed.scheduled import cluster_flags


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    floor = Floor(tmp_path_factory.mktemp("floor"), 6)
    floor.start("half", [(0, 0.1), (1, 0), (2, 0)])
    floor.start("notebook", [(3, 0)], user="ann")
    floor.start("paused", [(4, 0)])
    floor.after(300)
    floor.start("paused", [(5, 0)], 1)
    floor.node.advance(180)
    return floor


@pytest.fixture
def top(cli, connect, floor):
    connect([*floor.objects, placed("blind", "other"), waiting("waits")], floor.reader)
    return lambda *arguments: cli("top", *arguments)


def test_a_job_is_idle_for_as_long_as_all_of_its_cards_are(top):
    rows = top("job", "--sort-by", "idle").rows[1:6]
    assert [[row[0], *row[-2:]] for row in rows] == [
        ["notebook", "ann", "8m"],
        ["paused", "-", "3m"],
        ["half", "-", "-"],
        ["waits", "-", "-"],
        ["blind", "-", "N/A"],
    ]
    in_detail = {each["name"]: each["idleSeconds"] for each in top("job", "-o", "json").json()}
    assert in_detail == {"notebook": 480, "paused": 180, "half": 0, "waits": 0, "blind": None}


def test_a_job_with_a_pod_that_is_not_seen_is_not_known_to_be_idle(cli, connect, floor):
    connect([*floor.objects, placed("notebook", "other", number=1)], floor.reader)
    assert cli("top", "job", "notebook", "-o", "json").json()[0]["idleSeconds"] is None


def test_a_node_by_its_address_a_card_by_its_index_and_a_job_by_its_pod(top):
    assert top("job", "--queue", "*").status == 0 and ADDRESS in top("job").rows[1]
    assert [top("node", each).rows[1][:2] for each in (ADDRESS, "fd00::7")] == [["gpu-node", ADDRESS]] * 2
    for card in ("3", "gpu3"):
        (found,) = top("gpu", card, "--node", ADDRESS, "-o", "json").json()
        assert found["podNames"] == ["team-a/notebook-0"]
    assert top("gpu", "77", "--node", "gpu-node").err == "error: no card '77' on gpu-node\n"
    for pod in ("paused-1", "team-a/paused-1", "team-a/paused-1/main"):
        assert top("job", pod).rows[0] == ["Name:", "paused"]


def test_the_same_with_no_right_to_nodes_and_with_no_cluster(cli, connect, floor, serve, tmp_path):
    connect(None, floor.reader)
    assert cli("top", "job", "paused-1").rows[0] == ["Name:", "paused"]
    assert ["notebook", "ann"] in [[row[1], row[-2]] for row in cli("top", "job").rows[1:4]]
    flags = cluster_flags(serve, tmp_path, floor.objects, refuses=lambda path: path.endswith("nodes"))
    assert len(cli("top", "gpu", "--node", ADDRESS, "-o", "json", *flags).json()) == 6


def test_a_number_is_the_start_of_a_uuid_unless_a_node_is_named():
    first, second = CardUse("n", "GPU-1abc", {"index": "0"}), CardUse("n", "GPU-ffff", {"index": "1"})
    assert cards_meant([first, second], "1", "n") == ([second], [])
    assert cards_meant([first, second], "0", None) == ([first], [])
    found, (note,) = cards_meant([first, second], "1", None)
    assert found == [first] and "with --node it is an index" in note


def drawn(names, room):
    table = Table([name("NAME"), Column("A", can_go=1), Column("WIDE-WIDE-WIDE", can_go=2), number("BUSY")])
    for each in names:
        table.add(each, "a", "b", "0.50")
    return ["".join(cell.text for cell in line).split() for line in table.lines(room)]


def test_lesser_columns_go_before_a_name_is_cut():
    long = "llama-3-70b-finetune"
    assert drawn([long], 42)[1] == [long, "a", "b", "0.50"]
    assert drawn([long], 41)[1] == [long, "b", "0.50"]
    assert drawn([long], 30)[1] == [long, "a", "0.50"]
    assert drawn([long], 24)[1] == ["llama-3-7…-finetune", "0.50"]


@pytest.mark.parametrize("room", [10, 16, 22])
def test_names_that_are_cut_stay_apart(room):
    names = [f"{model}-{size}-finetune-run" for model in ("llama", "gemma") for size in ("7b", "8b", "70b")]
    cut = {row[0] for row in drawn(names, room)[1:]}
    assert len(cut) == len(names) and max(map(len, cut)) <= max(room - 5, len("llama-70…"))
