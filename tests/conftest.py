import asyncio
import gc
import os
import selectors

import pytest

from support import quick
from support.paths import TESTS


def pytest_configure():
    """The processes that tests start import `support` too."""
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(TESTS)]))


def pytest_collection():
    gc.disable()


def pytest_collection_modifyitems(items):
    if not quick.IS_LONG:
        quick.skip_long_tests(items)


def pytest_collection_finish():
    """Otherwise each full pass of the collector would go through every test and library."""
    gc.collect()
    gc.freeze()
    gc.enable()


class JumpingLoop(asyncio.SelectorEventLoop):
    """For asyncio, what pytest-trio's `autojump_clock` is for trio."""

    def __init__(self):
        loop = self
        self.now = 0.0

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                ready = super().select(None if timeout is None else 0)
                if timeout and not ready:
                    loop.now += timeout + 1e-9 * max(1, loop.now / 1e3)
                return ready

        super().__init__(Selector())

    def time(self):
        return self.now


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    if not request.node.get_closest_marker("virtual_time"):
        return request.param
    if request.param == "trio":
        return "trio", {"clock": request.getfixturevalue("autojump_clock")}
    return "asyncio", {"loop_factory": JumpingLoop}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI starts every real component, so a skip there means that something went untested."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Skipped under CI: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter):
    if terminalreporter.stats.get("skipped"):
        terminalreporter.line(
            f"Tests that are long ({quick.LONG}=1) or need a real component were skipped. "
            "The option -rs lists them."
        )


@pytest.fixture(autouse=True)
def no_internal_errors(caplog):
    yield
    assert not [r for r in caplog.get_records("call") if "Internal error" in r.getMessage()]
