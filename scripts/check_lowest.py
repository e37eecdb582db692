"""Fail unless each installed dependency is at the lower bound that pyproject.toml gives it.

Where another dependency holds one higher, its bound would otherwise go untested.
"""

import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
groups = [project["dependencies"], *project["optional-dependencies"].values()]
untested = [
    f"Raise {requirement} to {version(requirement.name)}, the lowest that can be installed."
    for requirement in (Requirement(line) for group in groups for line in group)
    for bound in requirement.specifier
    if bound.operator == ">=" and Version(bound.version) != Version(version(requirement.name))
]
sys.exit("\n".join(untested) or 0)
