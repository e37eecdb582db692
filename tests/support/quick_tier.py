"""`pytest --quick` runs the quick tier: the fast tests that need no server.

A test is in the tier unless it lies in tests/e2e, is marked `slow`, or uses a server. Of a test's
parameters the tier takes the first, or as many as `quick_sample` says, evenly spaced.
"""

import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

END_TO_END = Path(__file__).parents[1] / "e2e"

# The fixtures that start the command or a server, apart from those named *server or *broker.
PROCESS_FIXTURES = {"workspace", "installed", "postgres"}
# The parameters that make a test ask for such a fixture while it runs.
SERVER_PARAMETERS = {"pg", "postgresql", "s3", "s3_bucket"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the quick tier")


def pytest_configure(config):
    if config.getoption("quick"):
        config.pluginmanager.register(QuickTier())


class QuickTier:
    def pytest_ignore_collect(self, collection_path):
        return collection_path == END_TO_END or None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config, items):
        by_function = defaultdict(list)
        for item in filter(_is_quick, items):
            by_function[item.parent, item.originalname].append(item)
        kept = {item for cases in by_function.values() for item in _sample(cases)}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef):
        if _starts_a_process(fixturedef.argname):
            # The error is cached as the fixture's result, as pytest's teardown expects.
            fixturedef.func = lambda **_: _refuse(f"the fixture {fixturedef.argname}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self):
        start = subprocess.Popen.__init__

        def start_if_python(process, args, *more, **options):
            if str(args[0]) != sys.executable:
                _refuse(args[0])
            start(process, args, *more, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(subprocess.Popen, "__init__", start_if_python)
            return (yield)


def _is_quick(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return not (
        item.get_closest_marker("slow")
        or any(map(_starts_a_process, item.fixturenames))
        or any(isinstance(value, str) and value in SERVER_PARAMETERS for value in parameters)
    )


def _starts_a_process(fixture):
    return fixture in PROCESS_FIXTURES or fixture.endswith(("server", "broker"))


def _sample(cases):
    marker = cases[0].get_closest_marker("quick_sample")
    count = min(marker.args[0] if marker else 1, len(cases))
    return [cases[number * len(cases) // count] for number in range(count)]


def _refuse(what):
    pytest.fail(f"A test in the quick tier starts {what}. Mark it `slow`.")
