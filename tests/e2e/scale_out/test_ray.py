"""Ray calls cloud metadata services by default, so its cases run where there is no network."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.servers import give_up, program
from support.soak import in_soak

CASES = Path(__file__).with_name("ray_cases.py")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("marks", ["not soak", in_soak("soak")])
def test_on_a_ray_cluster_with_only_loopback(workspace, tmp_path, marks):
    as_root = ["--map-root-user"] if os.getuid() else []
    unshare = [program("unshare", "util-linux"), *as_root, "-n", "-u"]
    if subprocess.run([*unshare, "true"]).returncode:
        give_up("Ray's tests need network namespaces, which `unshare` cannot make here")
    workspace.write("home/ray_bootstrap_config.yaml", "{}")
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(workspace / "home"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    ip = shlex.quote(program("ip", "iproute2"))
    isolate = ["sh", "-c", f'{ip} link set lo up && hostname localhost && exec "$@"', "sh"]
    cases = [sys.executable, "-m", "pytest", CASES, "-m", marks, "--basetemp", tmp_path / "cases"]
    inner = workspace.spawn(*unshare, *isolate, *cases, "--tb=short", env=environment)
    status = inner.popen.wait()
    print(inner.stdout, inner.stderr)
    assert status == 0
