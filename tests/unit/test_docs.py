"""The reference tables say what the code does."""

import re

import pytest
import typer.main
import yaml
from prometheus_client import generate_latest

from gpuledger import __version__, schema
from gpuledger.audit.findings import Thresholds
from gpuledger.cli.audit_command import thresholds_of
from gpuledger.cli.flags import AuditFlags
from gpuledger.cli.main import app
from gpuledger.reader import main as reader
from gpuledger.reader.export import arena
from gpuledger.workloads.annotations import POD_KEYS
from gpuledger.workloads.kinds import JOB_KINDS
from tests.testbed.processes import ROOT
from webhook import main as webhook
from webhook.metrics import Metrics

PAGES = {path.stem: path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}
VALUES = yaml.safe_load((ROOT / "deploy/chart/values.yaml").read_text())


def first_column(page):
    return dict(re.findall(r"^\| `([^`]+)` \| (.*) \|$", PAGES[page], re.MULTILINE))


def quoted(*pages):
    return {each for page in pages for each in re.findall(r"`([^`\n ]+)[^`\n]*`", PAGES[page])}


def test_the_metrics_and_their_labels():
    of_webhook = set(re.findall(r"TYPE gpuledger_(\w+)", generate_latest(Metrics().registry).decode()))
    assert {name for name in first_column("metrics") if name.startswith("webhook_")} == of_webhook
    assert quoted("metrics") >= {
        *schema.SERIES_LABELS,
        *schema.CONTAINER_INFO_LABELS,
        *schema.CARD_INFO_LABELS,
        *schema.BusyBasis,
        *arena.HELP,
    }


def test_the_annotations_kinds_and_problems():
    assert [key for key in first_column("annotations") if key.startswith("gpuledger.io/")] == list(POD_KEYS)
    assert quoted("annotations") >= JOB_KINDS.keys()
    assert first_column("troubleshooting").keys() == set(schema.Problem)


def test_the_audits_defaults():
    """A flag shows a duration in one unit, which would cut a default such as 90 minutes short."""
    assert thresholds_of(AuditFlags()) == Thresholds()


def flags_of(command):
    own = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def test_every_flag_is_described():
    assert flags_of(typer.main.get_command(app)) - quoted("cli", "audit", "report") == {
        "--version",
        "--install-completion",
        "--show-completion",
    }
    of_daemons = {
        flag for module in (webhook, reader) for flag in re.findall(r"--[a-z-]+", module.parser().format_usage())
    }
    assert set(re.findall(r"`(--[a-z-]+)`", PAGES["install"].partition("## Flags")[2])) ^ of_daemons == {
        "--help",
        "--version",
    }


@pytest.mark.parametrize("page", PAGES)
def test_each_link_and_chart_value_exists(page):
    folder = ROOT if page == "README" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert (folder / target).exists()
        headings = (
            re.findall(r"^#+ (.*)", (folder / target).read_text() if target else PAGES[page], re.MULTILINE)
            if anchor
            else []
        )
        assert not anchor or anchor in [each.lower().replace(" ", "-") for each in headings]
    for section, key in re.findall(rf"[` ]({'|'.join(VALUES)})\.(\w+)[`=]", PAGES[page]):
        assert key in VALUES[section] or key == "py"


@pytest.mark.parametrize("page", PAGES)
def test_no_row_has_strayed_from_its_table(page):
    tables = re.findall(r"(?:^\|.*\n)+", PAGES[page], re.MULTILINE)
    assert [table for table in tables if not table.partition("\n")[2].startswith("|---")] == []


def test_the_chart_installs_this_version():
    assert yaml.safe_load((ROOT / "deploy/chart/Chart.yaml").read_text())["appVersion"] == __version__
