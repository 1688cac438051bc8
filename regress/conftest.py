import pytest

from harness import Sidecar


@pytest.fixture
def sidecar():
    """A running sidecar with no tenants."""
    with Sidecar() as running:
        yield running


@pytest.fixture
def compute(sidecar):
    """A server on tenant "t" whose buffers and cache are far smaller than its data will be."""
    sidecar.init("t")
    started = sidecar.compute("t").start()
    started.sql("CREATE EXTENSION varve")
    return started


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or hasattr(config, "workerinput"):
        return
    count = {kind: len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error")}
    print(f"{count['passed']} passed, {count['failed'] + count['error']} failed")
