from support.processes.wheel import FOLDERS, ROOT, shares_the_wheel

pytestmark = shares_the_wheel


def test_the_wheel_holds_every_module_and_one_package(installed):
    for package, folder in FOLDERS.items():
        for module in (ROOT / folder).rglob("*.py"):
            place = installed.site.joinpath(*package.split("."), module.relative_to(ROOT / folder))
            assert place.exists()
    names = {path.name.partition("-")[0] for path in installed.site.iterdir()}
    assert names == {"tailrace", "dependencies.pth"}


def test_the_installed_wheel_runs_outside_the_checkout(installed, workspace):
    where = "import sys, tailrace.worker as w; print(w.__file__, *sys.meta_path)"
    found = workspace.spawn(installed.bin / "python", "-c", where).finish().stdout
    assert found.startswith(str(installed.site)) and "editable" not in found

    workspace.write("trips.csv", "fare\n7\n")
    command = [installed.bin / "tailrace", "run", "-e", "SELECT * FROM 'trips.csv'", "--workers", 2]
    assert workspace.spawn(*command).finish().rows == [{"fare": 7}]
