"""A real broker with a listener for each kind of security, beside the plain one for the tests."""

from pathlib import Path

from stack.certificates import Authority
from stack.kafka import Broker
from stack.process import free_ports

USER = "alice"
SCRAM_PASSWORD = "the-scram-password"
# It holds what a JAAS config must quote or escape, and is written so below.
PLAIN_PASSWORD = 'a "plain"; pass=word'
QUOTED_PLAIN_PASSWORD = r'"a \"plain\"; pass=word"'
REQUIRED_SCOPE = "kafka"

PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"
OAUTH_MODULE = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"

_PROTOCOLS = {
    "tls": "SSL",
    # It demands a client certificate.
    "mutual": "SSL",
    # Its certificate is trusted, but is for another host.
    "misnamed": "SSL",
    "sasl": "SASL_PLAINTEXT",
    "sasltls": "SASL_SSL",
}
_LOGINS = {
    "PLAIN": f"{PLAIN_MODULE} required user_{USER}={QUOTED_PLAIN_PASSWORD};",
    "SCRAM-SHA-256": f"{SCRAM_MODULE} required;",
    "SCRAM-SHA-512": f"{SCRAM_MODULE} required;",
    "OAUTHBEARER": (
        f'{OAUTH_MODULE} required unsecuredValidatorRequiredScope="{REQUIRED_SCOPE}" '
        'unsecuredLoginStringClaim_sub="broker";'
    ),
}


class SecuredBroker(Broker):
    """`addresses` has the bootstrap server of each listener, by the names above."""

    def __init__(self, folder: Path) -> None:
        self.authority = Authority(folder / "certificates")
        ports = zip(_PROTOCOLS, free_ports(len(_PROTOCOLS)), strict=True)
        self.addresses = {name: f"127.0.0.1:{port}" for name, port in ports}
        protocols = {"plaintext": "PLAINTEXT", "controller": "PLAINTEXT", **_PROTOCOLS}
        misnamed = self.authority.issue("misnamed", for_loopback=False)
        settings = {
            "listener.security.protocol.map": ",".join(
                f"{name.upper()}:{protocol}" for name, protocol in protocols.items()
            ),
            "num.network.threads": "1",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(self.authority.issue("broker").pem_store()),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.authority.path),
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.misnamed.ssl.keystore.location": str(misnamed.pem_store()),
            "sasl.enabled.mechanisms": ",".join(_LOGINS),
            # With any limit here, a connection ends when its token expires.
            "connections.max.reauth.ms": "3600000",
            **{
                f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config": login
                for listener in ("sasl", "sasltls")
                for mechanism, login in _LOGINS.items()
            },
        }
        super().__init__(
            folder,
            listeners=[f"{name.upper()}://{address}" for name, address in self.addresses.items()],
            settings=settings,
            format_arguments=[
                f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={SCRAM_PASSWORD}]"
                for bits in (256, 512)
            ],
        )
