"""Turns a table's options into the librdkafka properties that all its clients share."""

import re
from typing import Any

from tailrace.connectors import OptionError, Table
from tailrace.connectors.kafka.options import KafkaOptions

Properties = dict[str, Any]

_HAS_AN_OPTION = {
    "bootstrap.servers": "bootstrap_servers",
    "metadata.broker.list": "bootstrap_servers",
    "group.id": "source.group_id",
    "isolation.level": "source.read_mode",
    "auto.offset.reset": "source.offset",
    "transactional.id": "sink.transactional-id-prefix",
    "sasl.jaas.config": "auth.username and auth.password",
    "ssl.truststore.location": "tls.ca_file",
}
_ALLOWED_VALUES = {
    "enable.auto.commit": "false",
    "auto.commit.enable": "false",
    "enable.auto.offset.store": "false",
    "enable.partition.eof": "true",
    "enable.idempotence": "true",
    "delivery.report.only.error": "true",
    "acks": "all|-1",
    "request.required.acks": "all|-1",
    "queuing.strategy": "fifo",
    "partitioner": "(murmur2|consistent|fnv1a)(_random)?",
}
_OAUTH = "sasl.oauthbearer"
_OTHER_TOKENS = r"oauthbearer\.(unsecure\.jwt|assertion\.|metadata\.authentication)"
# The binding takes these as Python objects.
_NOT_TEXT = r".*_cb|on_commit|on_delivery|logger|default\.topic\.config"


def shared_properties(options: KafkaOptions, table: Table) -> Properties:
    """Build the clients' properties. Raise OptionError for any that would break the guarantee."""
    files = options.tls_files(table)
    named = {
        "bootstrap.servers": options.bootstrap_servers,
        "security.protocol": options.protocol,
        "sasl.mechanism": options.mechanism,
        "sasl.username": options.username,
        "sasl.password": options.password and options.password.get_secret_value(),
        f"{_OAUTH}.token.endpoint.url": options.token_endpoint,
        f"{_OAUTH}.scope": options.scope,
        "ssl.ca.location": files.ca,
        "ssl.certificate.location": files.cert,
        "ssl.key.location": files.key,
    }
    given = _passed_through(options) | {name: value for name, value in named.items() if value}
    given = _with_oauth_login(given)
    # Errors reach the user through our own messages, not librdkafka's on standard error.
    quiet = {} if "debug" in given else {"log_level": 0}
    return {"client.id": "tailrace", **quiet, **_security(options, given), **given}


def _with_oauth_login(given: Properties) -> Properties:
    """Under OAUTHBEARER, turn the user name and password into the client's id and secret."""
    mechanism = given.get("sasl.mechanism") or given.get("sasl.mechanisms", "")
    # These name other ways to a token, which the client checks itself.
    has_own_way = any(re.search(_OTHER_TOKENS, name) for name in given)
    if mechanism.upper() != "OAUTHBEARER" or has_own_way:
        return given
    login = {"sasl.username": f"{_OAUTH}.client.id", "sasl.password": f"{_OAUTH}.client.secret"}
    given = {login.get(name, name): value for name, value in given.items()}
    given = {f"{_OAUTH}.method": "oidc"} | given
    if not {*login.values(), f"{_OAUTH}.token.endpoint.url"} <= given.keys():
        raise OptionError(
            "auth.mechanism",
            "OAUTHBEARER needs auth.token_endpoint, with the client's id as auth.username and "
            "its secret as auth.password.",
        )
    return given


def _security(options: KafkaOptions, given: Properties) -> Properties:
    """Defaults that never send a password in the clear, nor leave one unused."""
    uses_sasl = options.auth_type == "sasl" or any(name.startswith("sasl.") for name in given)
    uses_tls = any(name.startswith("ssl.") for name in given)
    default = "SASL_SSL" if uses_sasl else "SSL" if uses_tls else "PLAINTEXT"
    protocol = given.get("security.protocol", default).upper()
    if uses_sasl and (options.auth_type == "none" or not protocol.startswith("SASL")):
        raise OptionError(
            "auth.protocol", "SASL needs auth.type 'sasl', and SASL_SSL or SASL_PLAINTEXT."
        )
    if (options.tls_ca_file or options.tls_cert_file) and not protocol.endswith("SSL"):
        raise OptionError("auth.protocol", "The tls options need the protocol SSL or SASL_SSL.")
    if not protocol.startswith("SASL"):
        return {"security.protocol": protocol}
    mechanism = given.get("sasl.mechanism") or given.get("sasl.mechanisms", "PLAIN")
    has_login = {"sasl.username", "sasl.password"} <= given.keys()
    if mechanism.startswith(("PLAIN", "SCRAM")) and not has_login:
        raise OptionError("auth.type", f"{mechanism} needs auth.username and auth.password.")
    return {"security.protocol": protocol, "sasl.mechanism": mechanism}


def _passed_through(options: KafkaOptions) -> Properties:
    written = [(f"properties.{name}", name, value) for name, value in options.properties.items()]
    if options.client_configs:
        # A comma belongs to a value unless a name and '=' follow it.
        for pair in re.split(r",\s*(?=[\w.]+\s*=)", options.client_configs.get_secret_value()):
            name, equals, value = map(str.strip, pair.partition("="))
            if not equals:
                raise OptionError("client_configs", "Write client_configs as 'name=value,...'.")
            written.append(("client_configs", name, value))
    for option, name, value in written:
        plain = name.removeprefix("topic.")  # librdkafka takes a topic's properties either way.
        if plain in _HAS_AN_OPTION:
            raise OptionError(option, f"Instead of '{name}', set {_HAS_AN_OPTION[plain]}.")
        allowed = _ALLOWED_VALUES.get(plain, "(?s).*")
        if re.fullmatch(_NOT_TEXT, name) or not re.fullmatch(allowed, value.lower()):
            raise OptionError(option, f"The guarantee depends on '{name}', so leave it out.")
    return {name: value for _, name, value in written}
