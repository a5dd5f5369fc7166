"""The key that a command's driver and workers share."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def new_key() -> tuple[str, str]:
    """A private key and its self-signed certificate, as PEM. dask's own are RSA, which is slow to make and to load."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=psrvote")
    now = datetime.now(UTC)
    begins, ends = now - timedelta(days=1), now + timedelta(days=365)  # A node's clock may be behind.
    certificate = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), begins, ends)
    return (
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
        certificate.sign(key, SHA256()).public_bytes(Encoding.PEM).decode(),
    )
