import contextlib
import subprocess
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest

from support.connectors.postgres_cdc import Database
from support.servers import program
from support.servers.postgres import running_postgres

AMOUNTS = {"ja_JP": ["1234", "-5", "0"], "ar_KW": ["1234.567", "-0.005", "0.000"]}


@pytest.fixture(scope="module")
def server():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder).chmod(0o755)  # The server may run as another user.
        for name in AMOUNTS:
            arguments = ["-i", name, "-f", "UTF-8", f"{folder}/{name}.UTF-8"]
            subprocess.run([program("localedef", "locales"), *arguments], check=True)
        patch.setenv("LOCPATH", folder)
        with running_postgres() as running:
            yield running


@pytest.mark.parametrize(("locale", "amounts"), AMOUNTS.items())
def test_money_has_its_currencys_decimals(server, start, locale, amounts):
    own = Database(server.new_database())
    with contextlib.closing(own.connection):
        setting = f"SET lc_monetary = '{locale}.UTF-8'"
        own(f"ALTER DATABASE {own.connection.info.dbname} {setting}; {setting}")
        own("CREATE TABLE t (id serial PRIMARY KEY, m money)")
        insert = f"INSERT INTO t (m) SELECT unnest(ARRAY[{', '.join(amounts)}])"
        own(insert)
        numbers = start(query="SELECT m FROM t", database=own)
        texts = start("m TEXT", database=own)
        for count in (1, 2):
            assert numbers.catch_up() == {(Decimal(each),): count for each in amounts}
            assert texts.catch_up() == {(each,): count for each in amounts}
            own(insert)
