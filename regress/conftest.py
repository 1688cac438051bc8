import os
import re
import shutil

import pytest

from buckets import DirectoryBucket, Minio, S3Bucket
from harness import Sidecar
from past import server  # noqa: F401
from plain import Plain


@pytest.fixture
def sidecar():
    """A running sidecar with no tenants."""
    with Sidecar() as running:
        yield running


@pytest.fixture
def compute(sidecar):
    """A server on tenant "t" whose buffers and cache are far smaller than its data will be."""
    return sidecar.new_compute()


@pytest.fixture
def source(sidecar):
    """A stock server to follow, with one row in table t."""
    plain = Plain(sidecar).initdb().start()
    plain.sql("CREATE TABLE t AS SELECT 1 AS id")
    return plain


@pytest.fixture(scope="module")
def idle():
    """A sidecar with tenant "t" and no server, for tests that change nothing."""
    with Sidecar() as running:
        running.init("t")
        yield running


@pytest.fixture(scope="session")
def minio():
    if not shutil.which("minio"):
        pytest.skip("there is no S3 server to test with: put conda-forge's minio-server on PATH")
    with Minio() as running:
        yield running


@pytest.fixture
def s3(minio):
    with S3Bucket(minio) as made:
        yield made


@pytest.fixture
def directory():
    """A file:// bucket."""
    with DirectoryBucket() as made:
        yield made


@pytest.fixture(params=["s3", "directory"])
def bucket(request):
    return request.getfixturevalue(request.param)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """Where EXPECTED_SKIPS is set, a skip whose reason does not match it is a failure."""
    report = (yield).get_result()
    expected = os.environ.get("EXPECTED_SKIPS")
    if report.skipped and expected and not re.search(expected, report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"Unexpected: {report.longrepr[2]}"


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or hasattr(config, "workerinput"):
        return
    count = {kind: len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error")}
    print(f"{count['passed']} passed, {count['failed'] + count['error']} failed")
