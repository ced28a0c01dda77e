"""Making and checking certificates. Pure: the time is passed in."""

import ipaddress
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# For clocks that run behind ours.
BACKDATE = timedelta(hours=1)


class Pair(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def issued_at(self) -> datetime:
        return self.certificate.not_valid_before_utc + BACKDATE

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


def to_pem(certificates: Sequence[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates)


def parse_certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except (ValueError, x509.InvalidVersion):
        return []


def parse_pair(certificate_pem: bytes, key_pem: bytes) -> Pair | None:
    """A pair of our own making; None if it is damaged, or the key is not the first certificate's."""
    certificates = parse_certificates(certificate_pem)
    try:
        key = serialization.load_pem_private_key(key_pem, password=None)
        if certificates and isinstance(key, ec.EllipticCurvePrivateKey):
            return Pair(certificates[0], key) if key.public_key() == certificates[0].public_key() else None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    return None


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name.lower())


def _builder(
    subject: str, key: ec.EllipticCurvePrivateKey, now: datetime, expiry: datetime, is_ca: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_name(subject))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATE)
        .not_valid_after(expiry)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def new_authority(now: datetime, lifetime: timedelta) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    # Two CAs share a bundle during a change, and some verifiers tell them apart only by name.
    subject = f"gpuledger CA {x509.SubjectKeyIdentifier.from_public_key(key.public_key()).digest.hex()[:12]}"
    builder = _builder(subject, key, now, now + lifetime, is_ca=True).issuer_name(_name(subject))
    return Pair(builder.sign(key, hashes.SHA256()), key)


def new_leaf(authority: Pair, names: Sequence[str], now: datetime, lifetime: timedelta) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    expiry = min(now + lifetime, authority.certificate.not_valid_after_utc)
    builder = (
        _builder("gpuledger webhook", key, now, expiry, is_ca=False)
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, names)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key()), critical=False)
    )
    return Pair(builder.sign(authority.key, hashes.SHA256()), key)


def is_valid(certificate: x509.Certificate, at: datetime) -> bool:
    return certificate.not_valid_before_utc <= at < certificate.not_valid_after_utc


def _issued_by(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def _covers(certificate: x509.Certificate, name: str) -> bool:
    try:
        listed = list(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
    except (x509.ExtensionNotFound, ValueError):
        return False
    return _general_name(name) in listed or x509.DNSName("*." + name.partition(".")[2]) in listed


def verifies(
    chain: Sequence[x509.Certificate], bundle: Sequence[x509.Certificate], names: Sequence[str], at: datetime
) -> bool:
    """Whether a client that trusts the bundle would accept the chain, leaf first, for every name.

    `cryptography`'s own verifier holds certificates to the Web PKI's profile, and would refuse some that an
    operator's CA issues and the API server accepts.
    """
    if not chain or not all(_covers(chain[0], name) for name in names):
        return False
    roots = [root for root in bundle if is_valid(root, at)]
    for certificate, issuer in zip(chain, [*chain[1:], None], strict=True):
        if not is_valid(certificate, at):
            return False
        if any(certificate == root or _issued_by(certificate, root) for root in roots):
            return True
        if issuer is None or not _issued_by(certificate, issuer):
            return False
    return False
