import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_installed_wheel_holds_every_module_and_runs_outside_the_checkout(workspace, tmp_path):
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"][
        "package-dir"
    ]
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    for folder in folders.values():
        shutil.copytree(ROOT / folder, checkout / folder)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, checkout)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, checkout], check=True)

    for package, folder in folders.items():
        for module in (ROOT / folder).rglob("*.py"):
            assert site.joinpath(*package.split("."), module.relative_to(ROOT / folder)).exists()
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "tailrace"}

    workspace.write("trips.csv", "fare\n7\n")
    environment = {"PYTHONPATH": str(site)}
    where = workspace.spawn(
        sys.executable, "-c", "import tailrace.worker as w; print(w.__file__)", env=environment
    )
    assert where.finish().stdout.startswith(str(site))
    command = [site / "bin/tailrace", "run", "-e", "SELECT * FROM 'trips.csv'", "--workers", 2]
    assert workspace.spawn(*command, env=environment).finish().rows == [{"fare": 7}]
