import codecs
import json

import pytest
import yaml

from tests.testbed.manifests import POD
from tests.testbed.objects import claim, claims_of, container, job, kubeflow_job, obj
from tests.testbed.processes import run

JOB = kubeflow_job("TFJob", "style", labels={"yunikorn.apache.org/queue": "root.a"}, PS=(1, 0), Worker=(3, 2))
TEXT, UNRELATED = yaml.safe_dump(JOB), yaml.safe_dump(obj("v1", "ConfigMap", "c", data={"since": "2026-13-45"}))
SAVED = {
    "plain": TEXT.encode(),
    "BOM and CRLF": codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
    "UTF-16": TEXT.encode("utf-16"),
    "UTF-16 with no mark": TEXT.encode("utf-16-be"),
    "an old code page in a comment": f"# café\n{TEXT}".encode("cp1252"),
    "among empty and unrelated documents": f"---\n# nothing\n---\n{UNRELATED}---\n{TEXT}...\n---\n".encode(),
    "JSON with tabs": json.dumps(JOB, indent="\t").encode(),
    "JSON in a row": f"{{}}\n{json.dumps(JOB)}\n".encode(),
    "JSON with a last comma": (json.dumps(JOB)[:-1] + ",}").encode(),
    "JSON under a comment": f"// saved\n{json.dumps(JOB, indent=1)}".encode(),
    "a List": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [JOB]}).encode(),
    "the API's own list": json.dumps(
        {
            "apiVersion": "kubeflow.org/v1",
            "kind": "TFJobList",
            "items": [{key: JOB[key] for key in ("metadata", "spec")}],
        }
    ).encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_manifest_reads_the_same_however_it_was_saved(explain, content):
    (found,) = explain(content, "-o", "json").json()
    assert [found[key] for key in ("name", "namespace", "kind", "queue", "requestGPUs")] == [
        "style",
        "team-a",
        "TFJob",
        "root.a",
        6,
    ]
    assert [(role["name"], role["replicas"], role["gpus"]) for role in found["roles"]] == [
        ("ps", 1, 0),
        ("worker", 3, 2),
    ]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
BROKEN = {
    "indentation": (
        POD.replace("  name: p", "\tname: p"),
        "4: found character that cannot start any token; YAML is indented with spaces",
    ),
    "half a GPU": (POD.replace("gpu: 1", "gpu: 0.5"), "11: nvidia.com/gpu is 0.5, not a whole number"),
    "no limits": (POD.replace("      limits:\n  ", ""), "10: nvidia.com/gpu is 1, not allowed there"),
    "containers as a map": (POD.replace("  - name", "    name"), "6: containers is a dict, not a list"),
    "an unquoted fraction": (
        POD.replace("name: p", "name: p\n  annotations: {gpu-fraction: 0.5}"),
        "5: gpu-fraction is 0.5, not text",
    ),
    "no apiVersion": (POD.partition("\n")[2], "1: the Pod has no apiVersion"),
    "a Helm template": (
        POD.replace("name: p", "name: {{ .Release.Name }}"),
        "4: found unhashable key; render a Helm template first",
    ),
    "a Markdown fence": (f"```yaml\n{POD}```", "1: found character that cannot start any token; remove the Markdown"),
    "a no-break space": (
        POD.replace(": v1", ":\xa0v1"),
        "2: mapping values are not allowed in this context; it has a no-b",
    ),
    "cut JSON": (json.dumps(JOB, indent=1)[:60], "4: not valid JSON"),
    "not text": (b"\x89PNG\r\n\x1a\n\x00\x00", "2: it has a control character"),
    "an alias bomb": (BOMB, "16: its aliases expand to more than"),
    "an alias to itself": ("a: &a [*a]", "1: the alias *a refers to itself"),
    "deep YAML": ("a: " + "[" * 200 + "]" * 200, "1: it is nested more than"),
    "JSON too deep to walk": ('{"a":' * 200 + "1" + "}" * 200, "1: it is nested more than"),
    "deep JSON": ("[" * 200_000 + "]" * 200_000, "1: it is nested too deep"),
}


@pytest.mark.parametrize(("content", "message"), BROKEN.values(), ids=BROKEN)
def test_a_broken_file_gets_its_name_line_and_cause(explain, content, message):
    failed = explain(content)
    assert (failed.status, failed.out, len(failed.err.splitlines())) == (
        1,
        "",
        1,
    ) and f"job.yaml:{message}" in failed.err


def test_a_folder_shares_its_claim_templates_and_one_broken_file_hides_no_other(cli, tmp_path):
    template = claim("t", is_template=True)
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/claims.YML").write_text(yaml.safe_dump(template))
    (tmp_path / "job.json").write_text(
        json.dumps(job("j", container(claims=["t"]), pods=4, resourceClaims=claims_of(template)))
    )
    (tmp_path / "broken.yaml").write_text("a: b: c")
    shown = cli("explain", "-f", tmp_path)
    assert shown.status == 1 and "Total: 4 GPU(s)" in shown.out
    assert "broken.yaml:1" in shown.err and "claims.YML holds no job: only ResourceClaimTemplate" in shown.err
    alone = cli("explain", "-f", tmp_path / "job.json").out
    assert "Total: not known" in alone and "the claim template t is not in the input" in alone


def test_a_misspelt_kind_is_not_passed_over_in_silence(explain):
    assert "did you mean TFJob of kubeflow.org/v1?" in explain(TEXT.replace("TFJob", "TFJOB")).err


def test_standard_input_is_read():
    assert "Total: 6 GPU(s)" in run("gpuledger", "explain", "-f", "-", stdin=TEXT).stdout


def test_a_missing_file_is_named(cli):
    assert cli("explain", "-f", "/missing.yaml").err == "error: /missing.yaml: No such file or directory\n"
