"""A PostgreSQL server on loopback."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest

from support.servers import give_up
from support.workspace import free_port

# The one role, if a test creates it, that must give its password.
GUARDED_USER = "guarded"


class Postgres:
    def __init__(self, programs, folder, primary=None):
        """With the URL of a primary's database, it is a standby that keeps copies of its slots."""
        self._programs, self._data, self._port = programs, folder / "data", free_port()
        self._user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(folder, self._user)
        if primary:
            following = ("--write-recovery-conf", "--create-slot", "--slot=standby")
            self._run("pg_basebackup", "--dbname", primary, "--checkpoint=fast", "-N", *following)
            return
        self._run("initdb", "--auth=trust", "--username=tailrace", "--encoding=UTF8", "--no-sync")
        rules = self._data / "pg_hba.conf"
        rules.write_text(f"host all {GUARDED_USER} all scram-sha-256\n{rules.read_text()}")

    def start(self, **overrides):
        settings = "-c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        settings += " -c wal_level=logical -c max_replication_slots=100 -c max_wal_senders=30"
        settings += "".join(f" -c {name}={value}" for name, value in overrides.items())
        log = self._data / "server.log"
        self._run("pg_ctl", "start", "--log", log, "-o", f"-p {self._port} {settings}")

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=fast")

    def take_over(self, primary):
        """Stop the primary, and serve on its port."""
        primary.stop()
        self._run("pg_ctl", "promote")
        self.stop()
        self._port, primary._port = primary._port, self._port
        self.start()
        primary.start()

    def move(self, url):
        """Restarts on another port, and gives the URL as it is then."""
        self.stop()
        before, self._port = self._port, free_port()
        self.start()
        return url.replace(f":{before}/", f":{self._port}/")

    def back_up(self):
        """Restarts, and gives a function that puts today's data back."""
        self.stop()
        copy = self._data.with_name(uuid.uuid4().hex)
        subprocess.run(["cp", "-a", self._data, copy], check=True)
        self.start()

        def restore(*, promote):
            self.stop()
            shutil.rmtree(self._data)
            copy.rename(self._data)
            if promote:
                (self._data / "standby.signal").touch()
            self.start()
            if promote:
                self._run("pg_ctl", "promote")

        return restore

    def url_of(self, database):
        return f"postgresql://tailrace@127.0.0.1:{self._port}/{database}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url_of("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url_of(name)

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata", self._data, *arguments]
        subprocess.run(command, check=True, user=self._user, cwd="/", stdout=subprocess.DEVNULL)


def _programs(least_version):
    for initdb in filter(
        None, [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    ):
        version = subprocess.check_output([initdb, "--version"], text=True).split()[2]
        if int(re.match(r"\d+", version)[0]) >= least_version:
            return Path(initdb).parent
    return give_up(
        f"PostgreSQL {least_version} or later is missing: apt-get install postgresql, or put "
        "conda-forge's on the PATH"
    )


@contextlib.contextmanager
def running_postgres(least_version=13, primary=None, **settings):
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(_programs(least_version), Path(folder), primary)
        server.start(**settings)
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty metadata database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'metadata.db'}"
    return request.getfixturevalue("postgres").new_database()
