import pytest

from support.kafka import Broker

OAUTH = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "super.users": "User:ANONYMOUS",
    "quota.window.num": 2,
    "transaction.max.timeout.ms": 400_000,
    "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
    "listener.name.sasl.oauthbearer.sasl.jaas.config": (
        f'{OAUTH} unsecuredLoginStringClaim_sub="broker";'
    ),
}


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka"), settings=SETTINGS) as running:
        yield running
