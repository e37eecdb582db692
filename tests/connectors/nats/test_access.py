import base64
import binascii
import json
import secrets
import ssl

import nkeys
import pytest

from support.connectors.brokers import PASSWORD, Certificates, check_is_named, ids_in, poll_rows
from support.servers.nats import Nats
from support.workspace import free_port


def round_trip(bench, options):
    bench.write(bench.build("sink", "nats", options), [{"id": 1}])
    assert ids_in(poll_rows(bench.reader(bench.build("source", "nats", options)), 1)) == [1]


def test_an_unreachable_server(bench):
    port = free_port()
    options = {"servers": f"nats://u:{PASSWORD}@127.0.0.1:{port}", "subject": "a"}
    bench.check_both_sides_fail("nats", options, port, "Cannot reach")


def test_one_live_server_is_enough(bench, server, stream):
    round_trip(bench, {"servers": f"127.0.0.1:{free_port()}, {server.url}", "subject": stream})


@pytest.mark.slow
def test_passwords_permissions_and_tls(bench, tmp_path):
    files = Certificates.made_in(tmp_path)
    settings = f"""tls {{ cert_file: "{files.server}", key_file: "{files.server}",
      ca_file: "{files.authority}", verify: true }}
    authorization {{ users: [{{user: ann, password: "{PASSWORD}"}},
      {{user: bob, password: "{PASSWORD}", permissions: {{publish: "$JS.>"}} }}] }}"""
    with Nats(tmp_path, settings) as server:
        context = ssl.create_default_context(cafile=files.authority)
        context.load_cert_chain(files.client)
        server.login = {"user": "ann", "password": PASSWORD, "tls": context}
        options = {"servers": server.url, "subject": server.new_stream()}
        ann = {"auth.type": "credentials", "auth.username": "ann", "auth.password": PASSWORD}
        round_trip(bench, options | ann | files.options)
        wrong = options | ann | files.options | {"auth.password": f"{PASSWORD}!"}
        bench.check_both_sides_fail("nats", wrong, server.port, "refused the credentials")
        bench.check_both_sides_fail("nats", options | ann, server.port, "TLS.*verify failed")
        bob = bench.build("sink", "nats", options | ann | files.options | {"auth.username": "bob"})
        check_is_named(lambda: bench.write(bob, [{"id": 1}]), server.port, "permissions violation")


@pytest.mark.slow
def test_a_token(bench, tmp_path):
    with Nats(tmp_path, f'authorization {{ token: "{PASSWORD}" }}') as server:
        server.login = {"token": PASSWORD}
        options = {"servers": server.url, "subject": server.new_stream()}
        round_trip(bench, options | {"auth.token": PASSWORD})


def new_key(prefix):
    raw = bytes([nkeys.PREFIX_BYTE_SEED | prefix >> 5, (prefix & 31) << 3]) + secrets.token_bytes(
        32
    )
    seed = base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).rstrip(b"=")
    return seed.decode(), nkeys.from_seed(bytearray(seed))


def jwt(issuer, subject, **claims):
    def encoded(content):
        return base64.urlsafe_b64encode(content).rstrip(b"=")

    names = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, names | {"nats": claims | {"version": 2}})
    signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


@pytest.mark.slow
@pytest.mark.parametrize("with_jwt", [False, True])
def test_an_nkey(bench, tmp_path, with_jwt):
    seed, user = new_key(nkeys.PREFIX_BYTE_USER)
    settings = f"authorization {{ users: [{{nkey: {user.public_key.decode()}}}] }}"
    login, given = {"nkeys_seed_str": seed}, {"auth.nkey_seed": seed}
    if with_jwt:
        operator = new_key(nkeys.PREFIX_BYTE_OPERATOR)[1]
        system, account = (new_key(nkeys.PREFIX_BYTE_ACCOUNT)[1] for _ in range(2))
        free = dict.fromkeys(["subs", "data", "payload"], -1)
        limits = free | dict.fromkeys(["conn", "mem_storage", "disk_storage"], -1)
        settings = f"""operator: "{jwt(operator, operator, type="operator")}"
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload {{
          {system.public_key.decode()}: "{jwt(operator, system, type="account")}"
          {account.public_key.decode()}: "{jwt(operator, account, type="account", limits=limits)}"
        }}"""
        given["auth.jwt"] = token = jwt(account, user, type="user", **free)
        login = {
            "user_jwt_cb": token.encode,
            "signature_cb": lambda nonce: base64.b64encode(user.sign(nonce.encode())),
        }
    with Nats(tmp_path, settings) as server:
        server.login = login
        options = {"servers": server.url, "subject": server.new_stream(), **given}
        round_trip(bench, options)
        stranger = {"auth.nkey_seed": new_key(nkeys.PREFIX_BYTE_USER)[0]}
        bench.check_both_sides_fail(
            "nats", options | stranger, server.port, "refused the credentials"
        )
