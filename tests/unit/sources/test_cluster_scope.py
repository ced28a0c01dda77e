"""--cluster, and a store's partial answers, in `top` and `audit`."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest

from gpuledger.cluster.http import Endpoint
from gpuledger.sources.cluster_scope import of_one_cluster
from gpuledger.sources.prometheus import Prometheus


@pytest.fixture
def store(serve):
    """Its readers are a cluster, a node and a start time each. `asked` has the queries for anything else."""

    def with_readers(*readers, refused=(), **more):
        def answer(request):
            (query,) = parse_qs(urlsplit(request.path).query)["query"]
            if any(each in query for each in refused):
                return 422, b"too many samples"
            is_survey = query.startswith(("max by (cluster,node)", "max by (site,node)"))
            with_readers.asked += [] if is_survey else [query]
            found = [
                ({"cluster": cluster, "node": node} if is_survey else {"node": node, "gpuledger_position": "0"}, start)
                for cluster, node, start in readers
                if is_survey or ("reading_age" in query and "sidecar" not in query)
            ]
            results = [{"metric": labels, "value": [0, str(value)]} for labels, value in found]
            return 200, {"status": "success", "data": {"result": results}, **more}

        return "--prometheus", serve(answer)

    with_readers.asked = []
    return with_readers


NAMESAKES = (("a", "n", 1), ("b", "n", 2))
OUTCOMES = {
    "namesakes": (NAMESAKES, (), 1, "several clusters with the node n: a, b; choose with --cluster"),
    "a namesake with no label": ((("", "n", 1), ("b", "n", 2)), (), 1, "b, and series with no 'cluster' label"),
    "namesakes that started together": ((("a", "n", 1), ("b", "n", 1)), (), 1, "choose with --cluster"),
    "a label from only one scrape job": ((("", "n", 1), ("b", "n", 1)), (), 0, "from metrics alone"),
    "other nodes": ((("a", "n", 1), ("b", "o", 2)), (), 0, "several clusters together: a, b"),
    "a name that is not there": (NAMESAKES, ("--cluster=c",), 1, "no cluster 'c' at that time; it has a, b"),
    "no label": ((("", "n", 1),), ("--cluster=c",), 0, "no 'cluster' label, so it is taken to be cluster c"),
    "another label": (NAMESAKES[:1], ("--cluster=c", "--cluster-label=site"), 0, "no 'site' label"),
    "a label that is none": (NAMESAKES, ("--cluster-label=a,b",), 1, "'a,b' is not the name of a Prometheus label"),
    "a label of ours": (NAMESAKES, ("--cluster-label=node",), 1, "one of the reader's own labels"),
}


@pytest.mark.parametrize(("readers", "flags", "status", "told"), OUTCOMES.values(), ids=OUTCOMES)
def test_clusters_are_told_apart_or_named(cli, store, readers, flags, status, told):
    shown = cli("top", "job", *store(*readers), *flags)
    assert shown.status == status and told in shown.err
    assert not any("cluster=" in query for query in store.asked)


@pytest.mark.parametrize("command", [("top", "job"), ("top", "gpu", "--at=1h ago"), ("audit",)])
def test_every_selector_is_of_the_cluster_and_its_name_stays_text(cli, store, command):
    cli(*command, *store(('a"}', "n", 1), NAMESAKES[1]), '--cluster=a"}')
    asked = [query for query in store.asked if not query.startswith("count by (cluster)")]
    selectors = [len(re.findall(r'(?<!")\b(?:gpuledger_|DCGM_FI_|dcgm_)', query)) for query in asked]
    assert selectors and selectors == [query.count(r'{cluster="a\"}"') for query in asked]


def test_a_partial_answer_is_a_note_in_top_and_unchecked_in_the_audit(cli, store):
    flags = store(NAMESAKES[0], warnings=["a store is down"])
    shown = cli("top", "job", *flags)
    assert shown.status == 0 and "Figures may be missing" in shown.err and "a store is down" in shown.err
    shown = cli("audit", "--rule=wrong-device,possibly-stalled", *flags)
    assert shown.status == 2 and "wrong-device: Prometheus at" in shown.out and "a store is down" in shown.out


def test_a_store_that_refuses_the_exporters_series_still_gives_ours(cli, store):
    shown = cli("top", "job", *store(NAMESAKES[0], refused=["DCGM"]))
    assert shown.status == 0 and "dcgm-exporter's series are left out" in shown.err and "too many" in shown.err


PASTS = {
    "a cluster that was renamed": ([("a", 1, 0, 4000), ("b", 1, 3400, 9000)], False),
    "two that ran at once": ([("a", 1, 0, 4001), ("b", 1, 3400, 9000)], True),
    "two that ran in turn": ([("a", 1, 0, 3000), ("b", 2, 3400, 9000)], True),
    "a label that came with a restart": ([("", 1, 0, 3000), ("b", 2, 3400, 9000)], False),
    "one with no label, at once": ([("", 1, 0, 5000), ("b", 2, 3400, 9000)], True),
}


@pytest.mark.parametrize(("readers", "are_two"), PASTS.values(), ids=PASTS)
def test_a_node_name_in_two_clusters_of_the_past(cli, serve, readers, are_two):
    """A reader is its cluster, its start, and its first and last round."""

    def answer(request):
        column = next((n for n, each in enumerate(("last_over", "min_over", "max_over"), 1) if each in request.path), 0)
        found = readers if column and "cluster" in request.path else ()
        results = [{"metric": {"cluster": each[0], "node": "n"}, "value": [0, str(each[column])]} for each in found]
        return 200, {"status": "success", "data": {"result": results}}

    shown = cli("audit", "--since=1d", "--prometheus", serve(answer))
    assert ("choose with --cluster" if are_two else "has no gpuledger") in shown.err


@pytest.mark.parametrize(
    ("own", "exported", "matchers"),
    [
        (["a", "b"], ["a", "b"], ('="a"', '="a"', '="a"')),
        (["a"], ["a"], ('="a"', '=~"a|"', '=~"a|"')),
        ([""], ["a", "b"], ('=~"a|"', '="a"', '=~"a|"')),
    ],
)
def test_the_exporter_and_kube_state_metrics_are_of_the_cluster_too(serve, own, exported, matchers):
    asked = []

    def answer(request):
        asked.extend(parse_qs(urlsplit(request.path).query)["query"])
        found = exported if "DCGM" in request.path else own
        results = [{"metric": {"cluster": each, "node": each}, "value": [0, "1"]} for each in found]
        return 200, {"status": "success", "data": {"result": results}}

    scoped, _ = of_one_cluster(Prometheus(Endpoint(serve(answer))), "cluster", "a")
    scoped.instant("gpuledger_x or max by (DCGM_FI_LABEL) (DCGM_FI_X) or kube_x")
    expected = "gpuledger_x{cluster%s} or max by (DCGM_FI_LABEL) (DCGM_FI_X{cluster%s}) or kube_x{cluster%s}"
    assert asked[-1] == expected % matchers
