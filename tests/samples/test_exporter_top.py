"""The present of each real scrape of dcgm-exporter, on a real Prometheus. SAMPLES names their folder."""

import os

import pytest

from gpuledger.cli.flags import TargetFlags
from gpuledger.sources import present
from gpuledger.sources.session import Session
from tests.samples.test_exporter_ledger import EXPECTED, store  # noqa: F401
from tests.testbed.histories import EPOCH


@pytest.mark.parametrize("number", EXPECTED)
def test_the_present_is_as_the_hour_was(store, number, monkeypatch):  # noqa: F811
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    session = Session(TargetFlags(prometheus=store.service.name, cluster=number), at=EPOCH + 3600)
    found, (held, busy) = present.of_cards(session, None, None), EXPECTED[number]
    holders = {use["pod"] for use in found.uses if use.held}
    by_pod = {pod: sum(use.held for use in found.uses if use["pod"] == pod) for pod in holders}
    assert by_pod == {pod: hours for (kind, pod), hours in held.items() if kind == "container"}
    doubtful = sum(hours for (kind, _), hours in held.items() if kind in ("shared", "unobserved"))
    assert sum(card.unobserved_holding for card in found.cards) == pytest.approx(doubtful)
    assert sum(card.busy or 0 for card in found.cards) == pytest.approx(busy)
    assert len(found.cards) == pytest.approx(sum(held.values()))
