"""What the Secret should hold at a given moment. Pure.

`ca.crt` is the bundle to publish: the signing CA first, then, during a change, the CAs that it replaces.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from cryptography import x509

from certs import pki
from gpuledger.errors import GpuledgerError

CA_CERT, CA_KEY, TLS_CERT, TLS_KEY = "ca.crt", "ca.key", "tls.crt", "tls.key"


class Renew(Enum):
    IF_DUE = auto()
    LEAF = auto()
    CA = auto()


@dataclass(frozen=True)
class Policy:
    """Every other period derives from the lifetimes, so that check < overlap < lookahead < lifetime always holds."""

    leaf_lifetime: timedelta = timedelta(days=365)
    ca_lifetime: timedelta = timedelta(days=3650)

    def __post_init__(self) -> None:
        if not timedelta(minutes=1) <= self.leaf_lifetime <= self.ca_lifetime <= timedelta(days=36500):
            raise GpuledgerError("the lifetimes must satisfy 1m <= --leaf-lifetime <= --ca-lifetime <= 100y")

    @property
    def leaf_lookahead(self) -> timedelta:
        return self.leaf_lifetime / 4

    @property
    def ca_lookahead(self) -> timedelta:
        return self.ca_lifetime / 4

    @property
    def overlap(self) -> timedelta:
        """How long a replaced CA stays trusted, for every replica to move off it."""
        return min(timedelta(hours=1), self.leaf_lifetime / 5)

    @property
    def settle(self) -> timedelta:
        """How long a new CA is published before a replica serves under it, for every API server to learn of it."""
        return min(timedelta(seconds=5), self.overlap / 4)

    @property
    def check_interval(self) -> timedelta:
        return min(timedelta(minutes=1), self.overlap / 4)


def next_secret(
    stored: Mapping[str, bytes],
    published: Sequence[x509.Certificate],
    names: Sequence[str],
    policy: Policy,
    now: datetime,
    renew: Renew = Renew.IF_DUE,
) -> dict[str, bytes]:
    """Equal to `stored` where nothing is due. `published` keeps the serving replicas trusted if the Secret was lost."""
    bundle = pki.parse_certificates(stored.get(CA_CERT, b""))
    authority = pki.parse_pair(stored.get(CA_CERT, b""), stored.get(CA_KEY, b""))
    if authority is None or renew is Renew.CA or not pki.is_valid(authority.certificate, now + policy.ca_lookahead):
        authority = pki.new_authority(now, policy.ca_lifetime)
        replaced = [old for old in dict.fromkeys([*bundle, *published]) if pki.is_valid(old, now)]
        bundle = [authority.certificate, *replaced]
    elif now >= authority.issued_at + policy.overlap:
        bundle = bundle[:1]

    leaf = pki.parse_pair(stored.get(TLS_CERT, b""), stored.get(TLS_KEY, b""))
    if (
        leaf is None
        or renew is Renew.LEAF
        or not pki.verifies([leaf.certificate], bundle[:1], names, now + policy.leaf_lookahead)
    ):
        leaf = pki.new_leaf(authority, names, now, policy.leaf_lifetime)
    return {
        CA_CERT: pki.to_pem(bundle),
        CA_KEY: authority.key_pem,
        TLS_CERT: pki.to_pem([leaf.certificate]),
        TLS_KEY: leaf.key_pem,
    }
