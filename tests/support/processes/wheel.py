"""The built wheel, in an environment of its own that cannot import the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.docs.manual import ROOT

FOLDERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]

shares_the_wheel = pytest.mark.xdist_group("wheel")


@dataclass(frozen=True)
class Installation:
    bin: Path
    site: Path


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    checkout, prefix = tmp_path_factory.mktemp("checkout"), tmp_path_factory.mktemp("environment")
    for folder in FOLDERS.values():
        shutil.copytree(ROOT / folder, checkout / folder, ignore=shutil.ignore_patterns("*.pyc"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, checkout)
    _pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", checkout / "dist", checkout)
    (wheel,) = (checkout / "dist").iterdir()

    venv.create(prefix, symlinks=True)
    _pip("--python", prefix / "bin/python", "install", "--no-deps", "--no-compile", wheel)
    shutil.rmtree(checkout)
    (site,) = prefix.glob("lib/python*/site-packages")
    # Python runs no .pth file in a folder added this way, so the editable install stays out.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return Installation(prefix / "bin", site)


def _pip(*arguments):
    quietly = ("--quiet", "--disable-pip-version-check")
    subprocess.run([sys.executable, "-m", "pip", *quietly, *arguments], check=True)
