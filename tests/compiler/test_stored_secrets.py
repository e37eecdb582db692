"""Which parts of a script are sealed or masked, and that a sealed script means the same."""

import re

import pytest

from tailrace.compiler import CompileError, compile_sql, explain
from tailrace.compiler.syntax.script_secrets import sealed_script
from tailrace.connectors.api.destinations import destination_of
from tailrace.dataflow.secrets import keyring
from tailrace.dataflow.secrets.sealing import seal, sealed, unseal, unsealed, with_secrets_of
from tailrace.dataflow.secrets.spans import masked_option

SQL = "connector = 'sql', table = 't'"
KAFKA = "connector = 'kafka', bootstrap_servers = 'b:9092', topic = 't', format = 'json'"
HOOK = "connector = 'webhook'"


def script(options):
    return f"""CREATE TABLE i WITH (connector = 'impulse');
        CREATE TABLE o (counter BIGINT) WITH ({options});
        INSERT INTO o SELECT counter FROM i;"""


def compiled(text, **variables):
    return compile_sql(text, filename="job.sql", base_folder="/", variables=variables)


def shown(text):
    return re.sub(r"\$\{secret:[\w-]+\}", "#", text)


@pytest.mark.parametrize(
    ("others", "written", "expected"),
    [
        (SQL, "url = 'postgresql://me:hunter2@db/x'", "url = 'postgresql://me:#@db/x'"),
        (SQL, "url = 'postgresql://me:hunter2/a b@db/x'", "url = 'postgresql://me:#@db/x'"),
        (
            SQL,
            "url = 'postgresql://db/x?password=hunter2&sslmode=require'",
            "url = 'postgresql://db/x?password=#&sslmode=require'",
        ),
        (f"{SQL}, url = 'postgresql://db/x'", "password = 'it''s\nhunter2'", "password = '#'"),
        (f"{SQL}, url = 'postgresql://db/x'", "PASSWORD = $$hunter2$$", "PASSWORD = '#'"),
        (f"{SQL}, url = 'postgresql://db/x'", "'password' = 123456", "'password' = '#'"),
        (f"{SQL}, url = 'postgresql://db/x'", "password = 'postgres'", "password = '#'"),
        (KAFKA, "client_configs = 'ssl.key.password=hunter2'", "client_configs = '#'"),
        (KAFKA, "properties.ssl.key.password = 'hunter2'", "properties.ssl.key.password = '#'"),
        (HOOK, "endpoint = 'https://h:81/to/hunter2?a=b'", "endpoint = 'https://h:81/#'"),
        (HOOK, "endpoint = 'https://me:hunter2@h/'", "endpoint = 'https://#@h/'"),
        (f"{HOOK}, url = 'http://h'", "'headers.X-Pin' = 'hunter2'", "'headers.X-Pin' = '#'"),
        (
            f"{HOOK}, url = 'http://h'",
            "headers = 'Authorization: Bearer ${env:T}, X-Pin: hunter2'",
            "headers = 'Authorization: Bearer ${env:T}#'",
        ),
    ],
)
def test_a_secret_is_sealed_and_compiles_to_the_same_plan(others, written, expected):
    text = script(f"{others}, {written}")
    stored = sealed_script(text, {}).query
    assert shown(stored) == script(f"{others}, {expected}")
    assert sealed_script(stored, {}) == (stored, {}, {})
    plan = compiled(text)
    assert compiled(stored) == plan
    assert "hunter2" not in str(sealed(plan)) + explain(plan)
    assert sealed(plan) != plan == unsealed(sealed(plan))


@pytest.mark.parametrize(
    "options",
    [
        f"{SQL}, url = 'postgresql://${{env:U}}:${{env:P}}@db/x', password = '${{env:P}}'",
        f"{HOOK}, url = 'http://h/${{env:U}}', headers = 'Authorization: Bearer ${{env:T}}'",
        "connector = 'filesystem', path = '/out/token=abc', format = 'json'",
    ],
)
def test_a_script_with_no_secret_written_out_needs_no_key(options):
    text = script(options) + "CREATE VIEW v AS SELECT 1 FROM (SELECT 'a' token) WHERE token = 'b'"
    assert sealed_script(text, {}) == (text, {}, {})
    assert sealed(compiled(text)) == compiled(text)


@pytest.mark.parametrize(
    "value",
    [
        'Plain required username="me" password="#";',
        "host=db password='#' user=me",
        "jdbc:sqlserver://db;user=me;password=#;encrypt=true",
        "nats://#@a:4222,nats://me:#@b:4222",
        "https://store:443/a@b.csv?sp=r&sig=#&X-Amz-Signature=#",
        '{"op": "login", "api_key": "#"}',
        "Accept: text/csv, Authorization: #",
    ],
)
def test_a_secret_is_found_inside_any_option(value):
    expected = re.sub(r"""(?<==)["']#["']|#""", "***", value)
    assert masked_option("any", value.replace("#", "hunter2")) == expected


def test_variables_are_sealed_as_far_as_they_are_secret():
    text = script(f"{SQL}, url = '${{server}}/${{db}}', password = ${{pin}}")
    text += "CREATE VIEW v AS SELECT '${token}'"
    given = {"server": "postgresql://me:hunter2@h", "db": "x", "pin": "1234", "token": "BTC"}
    given |= {"old_password": "hunter3"}
    stored, variables, _ = sealed_script(text, given)
    assert stored == text
    assert {name: shown(value) for name, value in variables.items()} == given | {
        "server": "postgresql://me:#@h",
        "pin": "#",
        "old_password": "#",
    }
    assert compiled(stored, **variables) == compiled(text, **given)


@pytest.mark.parametrize("ttl", ["1 day", "${token}"])
def test_a_hint_keeps_its_meaning_whatever_its_table_is_called(ttl):
    text = f"""CREATE TABLE token WITH (connector = 'impulse');
        SELECT /*+
            STATE_TTL('token' = '{ttl}') */ counter, count(*) FROM token GROUP BY 1"""
    stored, variables, _ = sealed_script(text, {"token": "1 day"})
    assert compiled(stored, **variables) == compiled(text, token="1 day")


def test_comments_and_tables_that_no_query_uses_are_sealed_too():
    text = f"""-- tailrace: --set pin=hunter2 --parallelism 2
        /* was postgresql://me:hunter2@db, password=hunter2*/
        CREATE TABLE unused (n INT) WITH ({HOOK}, headers = 'X: ${{pin}}',
            -- url = 'https://old/hunter2',
            url = 'https://h/hunter2');
        SELECT 1"""
    stored, variables, _ = sealed_script(text, {"pin": "hunter2"})
    assert "hunter2" not in stored + variables["pin"]
    assert unseal(stored) == text
    assert compiled(stored, **variables) == compiled(text, pin="hunter2")


@pytest.mark.parametrize(
    "options",
    [
        f"{HOOK}, url = 'https://h/hunter2', oops = 1",
        f"{HOOK}, headers = 'X-Pin: hunter2' oops",
        f"{SQL}, password 'hunter2'",
        f"{SQL} password = 'hunter2'",
        f"{SQL}, password = hunter2",
        f"{SQL}, pasword = 'hunter2'",
        f"{SQL}, url 'postgresql://me:hunter2@db'",
        f"{SQL}, password = 'hunter2",
        f"{SQL}, url = 'postgresql://me:hunter2@db",
    ],
)
def test_a_mistake_beside_a_secret_does_not_show_it(options):
    with pytest.raises(CompileError) as refused:
        compiled(script(options))
    assert "unter2" not in str(refused.value) and "***" in str(refused.value)


@pytest.mark.parametrize(
    "query", ["'{}'", "'${{pin}}'", "trim('x' FROM '{}')", "1 IS DISTINCT FROM '{}'"]
)
def test_a_query_cannot_open_a_sealed_secret(query):
    with pytest.raises(CompileError, match="only in a table's option"):
        compiled(f"SELECT {query.format(seal('hunter2'))}", pin=seal("hunter2"))


def test_a_variable_that_lacks_its_quotes_is_not_shown():
    with pytest.raises(CompileError, match="in quotes") as refused:
        compiled(script(f"{SQL}, password = ${{pin}}"), pin="hunter2!")
    assert "hunter2" not in str(refused.value)


def test_a_password_in_a_urls_query_is_no_part_of_a_sinks_address():
    def destination(url):
        sink = compiled(script(f"{SQL}, url = 'postgresql://{url}'")).nodes[-1].sink
        return destination_of(sink.table, "/")

    assert destination("db/x?password=a") == destination("db/x?password=b")
    assert destination("db/x?password=a") != destination("db/y?password=a")


def test_inferred_columns_are_not_kept_under_a_digest_of_the_password():
    def keys(password):
        text = f"""CREATE TABLE t WITH (connector = 'kafka', bootstrap_servers = 'b:9092',
            topic = 't', format = 'raw_string', 'properties.ssl.key.password' = '{password}');
            SELECT * FROM t"""
        return list(compiled(text).inferred)

    assert keys("hunter2") == keys("hunter3") != []


def test_a_lost_key_is_named_and_a_newer_plan_stands_in_for_it(tmp_path, monkeypatch):
    text = script(f"{HOOK}, url = 'https://h/hunter2'")
    stored_text, stored_plan = sealed_script(text, {})[0], sealed(compiled(text))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with pytest.raises(CompileError, match="The key that sealed this secret is missing"):
        compiled(stored_text)
    assert unsealed(stored_plan) == stored_plan
    assert with_secrets_of(compiled(text), stored_plan) == compiled(text)
    assert with_secrets_of(compiled(text.replace("//h", "//other")), stored_plan) == stored_plan


def test_a_secret_opens_with_the_same_token_or_in_the_same_home(tmp_path, monkeypatch):
    def move(home, **variables):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / home))
        for name, value in variables.items():
            monkeypatch.setenv(f"TAILRACE_{name}", value)

    move("a", TOKEN="first")
    reference = seal("hunter2")
    assert (keyring.config_folder() / "keys").stat().st_mode & 0o777 == 0o600
    move("b")
    assert unseal(reference) == "hunter2"
    move("a", TOKEN="second")
    assert unseal(reference) == "hunter2"
    move("c", SECRET_KEY="given")
    assert unseal(reference) == reference
    move("c", OLD_SECRET_KEY="first")
    assert unseal(reference) == "hunter2"
    assert seal("hunter2") != reference and not (tmp_path / "c").exists()
