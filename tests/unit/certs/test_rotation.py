from datetime import UTC, datetime, timedelta

import pytest

from certs.pki import parse_certificates, verifies
from certs.rotation import Policy, Renew, next_secret
from gpuledger.errors import GpuledgerError
from tests.testbed.processes import run

NAMES = ["gpuledger-webhook.gpuledger.svc"]
START, POLICY = datetime(2027, 1, 1, tzinfo=UTC), Policy()


def step(stored, days=0.0, published=b"", renew=Renew.IF_DUE, names=NAMES):
    return next_secret(stored, parse_certificates(published), names, POLICY, START + timedelta(days=days), renew)


def trusts(bundle, served, days=0.0, names=NAMES):
    return verifies(
        parse_certificates(served["tls.crt"]), parse_certificates(bundle["ca.crt"]), names, START + timedelta(days=days)
    )


FIRST = step({})


def test_a_sound_secret_is_left_alone_until_the_leaf_is_due():
    assert step(FIRST, days=273) == FIRST
    renewed = step(FIRST, days=275)
    assert renewed["ca.crt"] == FIRST["ca.crt"] and renewed["tls.crt"] != FIRST["tls.crt"]


def test_the_old_and_the_new_leaf_are_trusted_at_every_step_of_thirty_years():
    stored, authorities = FIRST, set()
    for day in range(0, 30 * 365, 20):
        following = step(stored, day)
        assert trusts(following, stored, day) and trusts(following, following, day + 60)
        authorities.add(following["ca.key"])
        stored = following
    assert len(authorities) == 4


def test_a_replaced_ca_is_trusted_through_the_overlap_and_then_dropped():
    changed = step(FIRST, renew=Renew.CA)
    assert trusts(step(changed, days=0.9 / 24), FIRST)
    assert not trusts(step(changed, days=1.1 / 24), FIRST)


@pytest.mark.parametrize("key", FIRST)
@pytest.mark.parametrize(
    "damage",
    [lambda old, key: b"", lambda old, key: old[:90], lambda old, key: step({})[key]],
    ids=["empty", "cut", "foreign"],
)
def test_a_damaged_secret_heals_and_the_serving_replicas_stay_trusted(key, damage):
    healed = step(FIRST | {key: damage(FIRST[key], key)}, published=FIRST["ca.crt"])
    assert trusts(healed, healed) and trusts(healed, FIRST)
    assert step(healed) == healed


def test_a_new_service_name_gets_a_new_leaf():
    names = [*NAMES, "other.gpuledger.svc"]
    assert not trusts(FIRST, FIRST, names=names) and trusts(FIRST, step(FIRST, names=names), names=names)


@pytest.mark.parametrize("policy", [Policy(), Policy(timedelta(minutes=1), timedelta(minutes=1))])
def test_the_periods_are_in_order(policy):
    assert policy.check_interval < policy.overlap < policy.leaf_lookahead < policy.leaf_lifetime
    assert policy.settle + policy.check_interval < policy.overlap


def test_the_defaults_check_every_minute_and_renew_three_months_early():
    assert (POLICY.check_interval, POLICY.leaf_lookahead.days) == (timedelta(minutes=1), 91)


def test_a_leaf_may_not_outlive_its_ca():
    with pytest.raises(GpuledgerError, match="--ca-lifetime"):
        Policy(timedelta(days=2), timedelta(days=1))


def test_issue_writes_three_files_and_keeps_the_key_private(tmp_path):
    assert run("gpuledger-certs", "issue", "--dir", tmp_path, "--name", "a.example", "--name", "::1").returncode == 0
    assert {each.name: each.stat().st_mode & 0o777 for each in tmp_path.iterdir()} == {
        "ca.crt": 0o644,
        "tls.crt": 0o644,
        "tls.key": 0o600,
    }
    chain, bundle = (parse_certificates((tmp_path / name).read_bytes()) for name in ("tls.crt", "ca.crt"))
    assert verifies(chain, bundle, ["a.example", "::1"], datetime.now(UTC))


@pytest.mark.parametrize(
    ("flags", "cause"), [((), "at least one --name"), (("--name", "https://x:1"), "not a host name")]
)
def test_issue_names_what_is_wrong(tmp_path, flags, cause):
    done = run("gpuledger-certs", "issue", "--dir", tmp_path, *flags)
    assert done.returncode == 1 and cause in done.stderr
