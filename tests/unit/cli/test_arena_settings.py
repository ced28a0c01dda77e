"""What `alias arena=gpuledger` meets: Arena's flags, in its places and spellings, and its settings file."""

import shlex

import pytest
import typer.main

from gpuledger.cli.arguments import commands_first
from gpuledger.cli.main import app
from gpuledger.cluster.arena_config import ArenaConfig
from gpuledger.errors import GpuledgerError
from gpuledger.sources.choice import SourceKind
from tests.testbed.objects import GPU, pod, stored
from tests.testbed.objects import node as node_object
from tests.testbed.processes import run

ROOT_COMMAND = typer.main.get_command(app)
SECRET = "s3cr3t"


@pytest.fixture
def cluster(connect):
    """The context's namespace is team-a."""
    pods = [stored(pod(f"of-{each}", namespace=f"team-{each}")) for each in "abc"]
    connect([*pods, node_object("gpu-node", {GPU: "2"}), node_object("cpu", {})])


@pytest.fixture
def settings(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("ARENA_CONFIG")
    (tmp_path / ".arena").mkdir()
    return tmp_path / ".arena/config"


def jobs(cli, *arguments):
    return [each["name"] for each in cli("top", "job", "-o", "json", *arguments).json()]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("--loglevel warn top --arena-namespace=x job -A", "top job --loglevel warn --arena-namespace x -A"),
        ("top -n job job top", "top job -n job top"),
        ("-n a top job -n b", "top job -n a -n b"),
        ("-nteam top job -o=json", "top job -n team -o json"),
        ("top job -Ao=json -ri x", "top job -A -o json -r -i x"),
        ("--pprof top node --metric=True -d=false --refresh=0", "top node --pprof --metric"),
        ("top node --details=maybe -dx", "top node --details=maybe -dx"),
        ("report --price=a=1 --by -n", "report --price a=1 --by -n"),
        ("explain -f - -- -n=x", "explain -f - -- -n=x"),
        ("top job -n", "top job -n"),
        ("--loglevel debug --help", "--help"),
        ("-n x top", "top"),
        ("-n x top jbo", "top jbo"),
    ],
)
def test_flags_are_taken_where_and_as_arena_takes_them(given, meant):
    assert commands_first(ROOT_COMMAND, shlex.split(given)) == shlex.split(meant)


def test_every_flag_of_arenas_is_accepted(cli, cluster):
    first = ("--loglevel", "error", "--arena-namespace", "kubeflow", "--pprof", "--trace", "--helm-binary")
    shown = cli(*first, "top", "-n=team-b", "job", "of-b", "-T", "", "-i", "", "--config", "")
    assert shown.status == 0 and ["of-b", "Running"] in [row[:2] for row in shown.rows] and "N/A" in shown.err
    refused = cli("top", "job", "--loglevel", "loud")
    assert refused.status == 2 and "debug, info, warn, error" in refused.err


@pytest.mark.parametrize(
    ("mode", "names"), [("GPUExclusive", ["gpu-node"]), ("Normal", ["cpu"]), ("", ["cpu", "gpu-node"])]
)
def test_a_mode_can_be_given_as_a_nodes_type(cli, cluster, mode, names):
    assert [line.split(",")[0] for line in cli("top", "node", "-m", mode, "-o", "csv").out.splitlines()[1:]] == names


def test_debug_shows_each_request_and_no_credential(serve):
    url = serve(lambda request: (500, b"")).replace("//", f"//user:{SECRET}@")
    done = run("gpuledger", "--loglevel=debug", "top", "gpu", "--reader", url)
    assert '"GET /metrics' in done.stderr and SECRET not in done.stderr and done.stdout == ""


def test_the_files_namespace_comes_after_the_flags_and_before_the_contexts(cli, cluster, settings):
    assert jobs(cli) == ["of-a"]
    settings.write_text("namespace = team-b\n")
    assert jobs(cli) == ["of-b"] and f"The namespace team-b is from {settings}" in cli("top", "job").err
    assert jobs(cli, "-n", "team-c") == ["of-c"] and len(jobs(cli, "-A")) == 3
    assert jobs(cli, "--context", "test") == ["of-a"]


def test_views_of_all_namespaces_stay_so(cli, cluster, settings):
    before = cli("top", "queue").out
    settings.write_text("namespace = team-b\n")
    assert cli("top", "queue").out == before


def test_the_variable_names_another_file_if_that_exists(cli, cluster, settings, tmp_path, monkeypatch):
    settings.write_text("namespace=team-b")
    monkeypatch.setenv("ARENA_CONFIG", str(other := tmp_path / "other"))
    assert jobs(cli) == ["of-b"] and "which does not exist" in cli("top", "job").err
    other.write_text("namespace=team-c")
    assert jobs(cli) == ["of-c"]


@pytest.mark.parametrize(
    ("content", "namespace", "notes"),
    [
        (b"# namespace = a\n\n  namespace  =  b  \nimagePullSecrets=x,y\nstray words\n", "b", 0),
        (b"namespace=a\nnamespace=b\nnamespaces=c", "b", 0),
        (b"namespace=a\nnamespace=\n", "", 0),
        (b"\xef\xbb\xbfnamespace\t= b\r\n# caf\xe9\r\n", "b", 0),
        ("namespace = b\r\n".encode("utf-16"), "b", 0),
        (f"namespace: b\nNamespace=b\nexport prometheus_token={SECRET}".encode(), "", 3),
    ],
)
def test_the_files_syntax(settings, content, namespace, notes):
    settings.write_bytes(content)
    config = ArenaConfig()
    assert (config.namespace, len(config.notes)) == (namespace, notes) and SECRET not in str(config.notes)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f'namespace = "{SECRET}"', "line 2: namespace must be"),
        (f"namespace = a prometheus_token = {SECRET}", "line 2: namespace must be"),
        (f"prometheus_address = ftp://user:{SECRET}@127.0.0.1", "line 2: prometheus_address must be"),
        (f"prometheus_address = http://user:{SECRET}/x@127.0.0.1", "line 2: prometheus_address must be"),
        (f"prometheus_token = {SECRET} # mine", "line 2: prometheus_token must be"),
        (f"\0{SECRET}", "it is not text"),
    ],
)
def test_a_bad_file_is_named_and_not_quoted(settings, line, cause):
    settings.write_text(f"# Arena\n{line}\n")
    config = ArenaConfig()
    with pytest.raises(GpuledgerError, match=cause) as raised:
        _ = config.namespace, config.prometheus_address, config.token_for("")
    assert str(settings) in str(raised.value) and SECRET not in str(raised.value)


def test_a_bad_file_stops_only_what_depends_on_it(cli, connect, settings, node):
    connect([], node.start_reader())
    settings.mkdir()
    failed = cli("top", "job")
    assert (failed.status, failed.err) == (1, f"error: cannot read Arena's settings in {settings}: Is a directory\n")
    assert cli("top", "job", "-n", "team-a").status == cli("top", "node").status == 0


@pytest.fixture
def store(serve):
    """A Prometheus that says it has readers' series, under a secret path. It keeps the credentials that it was sent."""
    sent = set()

    def answer(request):
        sent.add(token := request.headers["Authorization"])
        found = [{"metric": {"kind": SourceKind.READER}, "value": [0, "1"]}] * ("%22kind%22" in request.path)
        answered = {"status": "success", "data": {"result": found}}
        return (401, request.path.encode()) if token == "Bearer wrong" else (200, answered)

    return f"{serve(answer)}/{SECRET}", sent


def test_top_takes_the_files_prometheus_where_the_cluster_has_no_metrics(cli, cluster, settings, store):
    url, sent = store
    settings.write_text(f"prometheus_address = {url}\nprometheus_token = @a=b\n")
    shown = cli("top", "job")
    assert SECRET not in shown.err and sent == {"Bearer @a=b"} and f"Prometheus is that of {settings}" in shown.err
    sent.clear()
    assert cli("report").status == 1 and not sent
    settings.write_text(f"prometheus_address = {url}\nprometheus_token = wrong\n")
    shown = cli("top", "job")
    assert shown.status == 0 and "it answered 401" in shown.err and SECRET not in shown.err


def test_the_files_token_goes_only_to_arenas_address(cli, cluster, settings, store, monkeypatch):
    url, sent = store

    def token_sent(*arguments):
        sent.clear()
        assert cli("top", "job", *arguments).status == 0
        return sent

    settings.write_text("prometheus_token = mine\n")
    assert token_sent("--prometheus", url) == {None}
    monkeypatch.setenv("PROMETHEUS_ADDRESS", url)
    assert token_sent() == {"Bearer mine"}
    settings.write_text(f"prometheus_token = mine\nprometheus_address = {url}/another")
    assert token_sent() == {None}
    monkeypatch.setenv("PROMETHEUS_TOKEN", "first")
    assert token_sent() == {"Bearer first"}
