"""A certificate authority, and its certificates in the forms that clients take."""

import ssl
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12

from stack.process import QUICK_JVM
from stack.waiting import PATIENCE_SECONDS

STORE_PASSWORD = "store-password"
# Options that make `keytool` start sooner.
QUICK_KEYTOOL = [f"-J{option}" for option in QUICK_JVM]


@dataclass(frozen=True)
class Identity:
    """A key and its certificate. The files are PEM, and the key in them is not encrypted."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate
    key_path: Path
    certificate_path: Path

    def key_pem(self, password: str | None = None) -> str:
        return self.key.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, _encryption(password)
        ).decode()

    def certificate_pem(self) -> str:
        return self.certificate.public_bytes(Encoding.PEM).decode()

    def pem_store(self, password: str | None = None) -> Path:
        """One file with the key and the certificate."""
        path = self.key_path.with_suffix(".locked.pem" if password else ".pem")
        path.write_text(self.key_pem(password) + self.certificate_pem())
        return path

    def pkcs12_store(self) -> Path:
        path = self.key_path.with_suffix(".p12")
        encryption = _encryption(STORE_PASSWORD)
        path.write_bytes(
            pkcs12.serialize_key_and_certificates(
                b"own", self.key, self.certificate, [], encryption
            )
        )
        return path

    def java_store(self, kind: str) -> Path:
        """A key store of type JKS or PKCS12, as `keytool` writes it."""
        path = self.key_path.with_suffix(f".java.{kind.lower()}")
        source = ["-srckeystore", str(self.pkcs12_store()), "-srcstorepass", STORE_PASSWORD]
        target = [
            "-destkeystore",
            str(path),
            "-deststorepass",
            STORE_PASSWORD,
            "-deststoretype",
            kind,
        ]
        _keytool("-importkeystore", *source, *target)
        return path


class Authority:
    """Keeps its files in `folder`. `path` is its own certificate, for clients to trust."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"Authority {folder.name}")
        certificate = (
            self._start(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
            .sign(self._key, hashes.SHA256())
        )
        self.path = folder / "authority.crt"
        self.path.write_bytes(certificate.public_bytes(Encoding.PEM))

    def issue(self, name: str, *, for_loopback: bool = True) -> Identity:
        """For a server or a client. Unless `for_loopback`, it is for a host that does not exist."""
        key = ec.generate_private_key(ec.SECP256R1())
        hosts: list[x509.GeneralName] = [x509.DNSName("elsewhere.invalid")]
        if for_loopback:
            hosts = [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")]
        certificate = (
            self._start(_name(name), key)
            .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        identity = Identity(
            key, certificate, self._folder / f"{name}.key", self._folder / f"{name}.crt"
        )
        identity.key_path.write_text(identity.key_pem())
        identity.certificate_path.write_text(identity.certificate_pem())
        return identity

    def java_store(self, kind: str) -> Path:
        """A trust store of type JKS or PKCS12, as `keytool` writes it."""
        path = self.path.with_suffix(f".java.{kind.lower()}")
        store = ["-keystore", str(path), "-storepass", STORE_PASSWORD, "-storetype", kind]
        _keytool("-importcert", "-alias", "authority", "-file", self.path, *store)
        return path

    def server_context(self, *, mutual: bool = False) -> ssl.SSLContext:
        """For a server on loopback. A `mutual` one admits only clients of this authority."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue("server").pem_store())
        if mutual:
            context.load_verify_locations(self.path)
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def _start(self, name: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .issuer_name(self._name)
            .subject_name(name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(issuer, critical=False)
        )


_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _encryption(password: str | None) -> serialization.KeySerializationEncryption:
    if password is None:
        return serialization.NoEncryption()
    return serialization.BestAvailableEncryption(password.encode())


def _keytool(*arguments: str | Path) -> None:
    command = ["keytool", *QUICK_KEYTOOL, *arguments, "-noprompt"]
    subprocess.run(command, check=True, capture_output=True, timeout=PATIENCE_SECONDS)
