"""The released version, installed from git history, so that tests open what it really stores."""

import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from support.docs.manual import ROOT
from support.servers import give_up

COMMIT = "c066ec5"
# Its own ways to crash, which know its internals.
_CRASHERS = ("crash_at.py", "kafka_crash.py")


def installation():
    """A folder that gets its name once it is complete, so that installations may race."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tailrace-tests"
    folder = cache / f"release-{COMMIT}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            _install(Path(scratch, "source"), Path(scratch, "site"))
            with contextlib.suppress(OSError):
                Path(scratch, "site").rename(folder)
    return folder


def _install(source, site):
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], capture_output=True)
    if archive.returncode:
        give_up(f"Commit {COMMIT} is missing: git fetch --unshallow")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(source, filter="data")
    flags = ("--quiet", "--disable-pip-version-check", "--no-deps", "--no-build-isolation")
    pip = (sys.executable, "-m", "pip", "install", *flags, "--target", site, source)
    subprocess.run(pip, check=True)
    for name in _CRASHERS:
        shutil.copy(source / "tests/support" / name, site)
    probe = (sys.executable, "-P", "-c", "import tailrace.worker as w; print(w.__file__)")
    found = subprocess.check_output(probe, env=os.environ | {"PYTHONPATH": str(site)}, text=True)
    assert found.startswith(str(site)), found


def spawn(workspace, *arguments, module="tailrace.cli", environment=()):
    environment = os.environ | dict(environment) | {"PYTHONPATH": str(installation())}
    return workspace.spawn(sys.executable, "-P", "-m", module, *arguments, env=environment)


def run(workspace, *flags):
    """Read job.sql's bounded input, and leave its windows open."""
    flags = ("--keep-open", "--checkpoint-interval", "1h", *flags)
    return spawn(workspace, "run", "job.sql", *flags).finish()


def run_until_crash(workspace, module, *arguments):
    flags = ("--keep-open", "--checkpoint-interval", "1h", "--workers", 0)
    process = spawn(workspace, *arguments, "run", "job.sql", *flags, module=module)
    process.finish(expect=-signal.SIGKILL)
