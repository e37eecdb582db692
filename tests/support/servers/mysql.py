"""A MySQL server on loopback."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from support.servers import Server, give_up
from support.workspace import free_port

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
_PREFIX = _CACHE / "tailrace-tests" / "mysql"
_SETTINGS = (
    "--user=root",
    "--innodb-buffer-pool-size=32M",
    "--innodb-redo-log-capacity=8M",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=OFF",
    "--sync-binlog=0",
    "--default-time-zone=+00:00",
)


@contextlib.contextmanager
def running_mysql():
    """Gives its port, and a function that runs statements in the database `shop`."""
    server, client, port = _PREFIX / "bin/mysqld", _PREFIX / "bin/mysql", free_port()
    if not (server.exists() and client.exists()):
        install = f"micromamba create -p {_PREFIX} -c conda-forge mysql-server=9.6 mysql-client=9.6"
        give_up(f"MySQL is missing: {install}")

    def run(sql, database="shop"):
        command = [client, "--no-defaults", "--host=127.0.0.1", f"--port={port}", "--user=root"]
        subprocess.run([*command, database], input=sql, text=True, check=True)

    with tempfile.TemporaryDirectory() as folder:
        command = [server, "--no-defaults", f"--datadir={folder}/data", *_SETTINGS]
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
        command += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        with Server([*command, "--mysqlx=OFF"], port, Path(folder, "log")):
            run("CREATE DATABASE shop", "mysql")
            yield port, run
